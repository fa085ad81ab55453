"""Reading and writing run files, journals and baselines, and redacting a run."""
