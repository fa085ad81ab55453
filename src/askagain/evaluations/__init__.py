"""An evaluation: its score, and how far that moves from run to run."""
