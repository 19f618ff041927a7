"""The computations of one section: its model, items, scores and summary."""
