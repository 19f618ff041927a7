"""Task types, and the worker that runs them."""
