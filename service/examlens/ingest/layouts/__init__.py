"""Response layouts: wide, long, answer strings and JSON."""
