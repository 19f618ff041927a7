"""Checks of ids, marks and keys against each other."""
