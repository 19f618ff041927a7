"""The settings and results of the penalty analysis."""
