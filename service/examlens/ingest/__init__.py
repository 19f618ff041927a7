"""Reads uploaded files into a validated exam."""
