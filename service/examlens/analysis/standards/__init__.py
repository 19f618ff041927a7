"""Standards on a bank's scale, and the forms that apply them."""
