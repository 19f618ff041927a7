"""Marginal maximum likelihood estimation of item parameters."""
