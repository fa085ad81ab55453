"""`pin` and `check`: compare a run with pinned answers (a baseline) or with a maximum rate."""
