"""`diagnose`: find what a difference between answers goes with, and confirm it.

Read `algorithm.py` first. It takes a reference, screens each factor, confirms what shows with a
sequential test, measures its size and shrinks it. `registry.py` lists the factors and detectors,
and each has one file that holds all that it sends, concludes and rechecks.
"""
