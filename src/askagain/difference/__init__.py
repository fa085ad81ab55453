"""From two answers to how far apart they are, and of what kind their difference is. No I/O."""
