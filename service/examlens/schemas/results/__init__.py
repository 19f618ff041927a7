"""The documents of a job's results."""
