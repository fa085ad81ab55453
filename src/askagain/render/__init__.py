"""From a report to each format. Nothing here computes a figure."""
