"""From answers to a report and a verdict on each item."""
