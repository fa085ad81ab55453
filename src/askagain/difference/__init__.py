"""Measure how far apart two answers are, and classify their difference. Nothing here does I/O."""
