"""Outcome functions: what a response amounts to. None of them judges accuracy."""
