"""Statistics on arrays, with immutable results. Responses have shape (items, examinees)."""
