"""A comparison: how far apart two or more servers are."""
