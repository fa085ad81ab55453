"""Output formats. Each draws a `Summary`, and none knows which feature built it."""
