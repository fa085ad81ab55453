"""Formats. Each draws a summary, and none knows which feature built it."""
