"""`import`: results that were collected elsewhere, and how far their score moves."""
