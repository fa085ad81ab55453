"""A diagnosis: what a difference goes with, and whether it is fixed."""
