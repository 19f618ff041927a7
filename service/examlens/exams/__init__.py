"""The domain model of an exam: items, marks, keys and points."""
