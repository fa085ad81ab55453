"""`run`: how often answers differ, under load and alone."""
