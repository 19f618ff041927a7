"""Loads the exports of exam platforms and scanners."""
