"""What negative marking does: the cost of blanks, differences between groups, and scenarios."""
