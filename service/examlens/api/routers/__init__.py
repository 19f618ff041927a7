"""HTTP endpoints, with one module for each resource."""
