"""`diagnose`: what a difference goes with, of what kind it is, and whether a fix held."""
