"""The bodies of a volley. Measuring sends them, and analysis hands the same to repro.py."""
