"""From a run to a report, with warnings and findings as data. No I/O."""

METHOD_VERSION = 5
"""Raised whenever the same run file would give other figures or built-in outcomes."""

ALPHA = 0.01
