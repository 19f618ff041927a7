"""Use cases. Each takes the caller's `Principal`, and reads through a repository's
`select_readable` before it touches a cache or a row that belongs to the resource."""
