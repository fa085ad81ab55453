"""The loop that plans, sends and records a run. It emits events and never prints."""
