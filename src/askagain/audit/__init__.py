"""The `run` command: how often answers differ, under load and one request at a time."""
