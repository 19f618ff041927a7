"""Queries, with one module for each kind of stored resource."""
