"""Use cases for a job's optional analyses."""
