"""Composites, grades, passes, ranks and the release gate."""
