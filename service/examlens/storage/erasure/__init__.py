"""Erasure of one examinee from everything that is stored."""
