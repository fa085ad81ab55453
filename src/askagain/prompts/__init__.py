"""Prompts from built-in sets, from files and from Python values."""
