"""Repeats collected elsewhere: a small reader for each kind of file, over one builder."""
