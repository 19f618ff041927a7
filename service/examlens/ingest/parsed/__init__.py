"""Intermediate values that every response layout produces."""
