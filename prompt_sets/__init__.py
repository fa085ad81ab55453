"""The generators of the built-in sets. `python -m prompt_sets` rewrites `data/`."""
