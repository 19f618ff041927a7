"""The results on raters: their statistics, the effect on decisions, and discrepancies."""
