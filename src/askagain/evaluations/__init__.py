"""Importing results that were collected elsewhere, and measuring how far their score moves."""
