"""The stages of an analysis, in dependency order."""
