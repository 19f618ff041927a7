"""File formats, each read into a `Table` of text columns."""
