"""The settings and reports of imported columns."""
