"""Whether a run file is what it says, and whether a report follows from it."""
