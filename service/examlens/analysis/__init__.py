"""From an exam to calibrations, scores and item reports. No database, no HTTP."""
