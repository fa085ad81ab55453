"""Holding a run against a limit or a baseline: pass, fail or inconclusive."""
