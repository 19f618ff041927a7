"""The revisions of a dataset's key and sheets."""
