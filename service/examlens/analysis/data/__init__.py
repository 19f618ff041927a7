"""The inputs and score columns that all analysis stages share."""
