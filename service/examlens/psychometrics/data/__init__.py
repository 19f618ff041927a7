"""Array types, code matrices and contingency tables."""
