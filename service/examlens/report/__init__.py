"""Rendering of results as CSV, Parquet, JUnit XML and HTML."""
