"""The screen for groups with prior knowledge of reused items."""
