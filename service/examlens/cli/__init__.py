"""The `examlens` command."""
