"""`pin` and `check`: holding a run against a baseline or a limit."""
