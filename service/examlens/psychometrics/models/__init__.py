"""Model definitions, parameters, priors and quadrature grids."""
