"""Three methods for the covariance of the estimates. `method_selection` chooses among them."""
