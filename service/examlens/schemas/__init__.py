"""Pydantic documents for requests and results."""
