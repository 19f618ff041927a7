"""Results as CSV, Parquet and XML files."""
