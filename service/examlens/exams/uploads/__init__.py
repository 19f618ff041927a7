"""Upload options and the JSON form of an exam."""
