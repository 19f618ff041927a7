"""Tables and queries. PostgreSQL and SQLite share one code path."""
