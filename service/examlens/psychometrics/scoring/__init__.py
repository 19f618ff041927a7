"""Proficiency estimators and classification accuracy."""
