"""The use cases of item banks."""
