"""Pydantic models of all that is stored or reported."""
