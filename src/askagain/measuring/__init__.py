"""Running an experiment: the preflight and the schedule. Emits events and never prints."""
