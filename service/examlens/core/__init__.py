"""Errors, settings, limits and logging."""
