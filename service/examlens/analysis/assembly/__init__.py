"""Test assembly: from an item pool and a request to checked forms."""
