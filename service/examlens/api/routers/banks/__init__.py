"""The routes of item banks."""
