"""Planning the arms, the preflight and the schedule. Emits events and never prints."""
