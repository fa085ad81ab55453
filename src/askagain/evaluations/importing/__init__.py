"""Repeats collected elsewhere: a small reader for each kind of file, over one builder."""

COLUMNS = ("prompt_id", "response", "repeat", "family", "prompt", "outcome", "grade", "error")
"""Of a table. They are here, where `--help` can read them without loading a reader."""
