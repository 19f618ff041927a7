"""Changes to the sheets, ratings and points of a stored exam."""
