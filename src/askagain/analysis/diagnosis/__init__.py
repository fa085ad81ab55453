"""The findings of a diagnosis."""
