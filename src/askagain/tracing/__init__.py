"""`trace`, `replay` and `repeat`: run a program or a function repeatedly, and compare the runs."""
