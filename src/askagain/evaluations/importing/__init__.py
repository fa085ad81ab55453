"""Importing repeated responses that were collected by other tools.

A small reader for each kind of file produces rows, and one builder turns the rows into a run.
"""

COLUMNS = ("prompt_id", "response", "repeat", "family", "prompt", "outcome", "grade", "error")
"""The columns of a table. They are here so that `--help` can read them without loading a reader."""
