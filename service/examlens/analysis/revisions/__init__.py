"""The effect of a revision on scores, grades and passes."""
