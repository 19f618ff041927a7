"""Readers of the items file and the booklets file."""
