"""Item banks: their scale, and how sittings and imports change their items."""
