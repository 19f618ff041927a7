"""Item fit, person fit and local dependence."""
