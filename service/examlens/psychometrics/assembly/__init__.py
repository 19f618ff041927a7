"""Automated test assembly: parallel forms that meet a blueprint and approach target curves."""
