"""An endpoint as the target of a run: its preflight, and the schedule of its requests."""
