"""From a section's answers to its item parameters."""
