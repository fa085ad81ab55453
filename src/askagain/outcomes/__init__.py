"""Outcome functions, which reduce a response to what it amounts to, such as its final number.

Repeats are compared by their outcomes. No built-in function judges whether one is correct.
"""
