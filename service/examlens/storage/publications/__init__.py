"""Publications: their tables, versions, lookup blocks and deletion locks."""
