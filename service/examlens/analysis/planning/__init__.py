"""Validates job settings and resolves them into a plan for each section."""
