"""The checks of whether a server works at all, which come first in a diagnosis.

Read `check.py` first. Each check's file holds all that it sends and concludes. What a single
response can show, with no extra request, is in `analysis/health/`.
"""
