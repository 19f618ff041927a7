"""The documents of item banks."""
