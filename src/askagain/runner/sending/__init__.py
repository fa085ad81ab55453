"""An endpoint as the target of a run: the trial requests, and the scheduling of measured ones."""
