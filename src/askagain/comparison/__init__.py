"""The `compare` command: how far apart two servers are, and whether rounding explains that."""
