"""Equating through anchor items, anchor drift and link error."""
