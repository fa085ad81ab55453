"""`trace` and `repeat`: a program or a function as the target, and where its runs part."""
