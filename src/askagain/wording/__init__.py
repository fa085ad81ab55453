"""The parts of a summary that several features share."""
