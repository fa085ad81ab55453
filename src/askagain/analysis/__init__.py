"""Pure functions that turn a run into the figures and warnings of a report. They do no I/O."""

METHOD_VERSION = 6
"""Incremented whenever the same run file would give other figures or built-in outcomes."""

ALPHA = 0.01
"""The significance level of the hypothesis tests."""
