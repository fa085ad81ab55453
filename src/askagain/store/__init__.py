"""Run files, journals, baselines, imports and redaction."""
