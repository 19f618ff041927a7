"""Response blocks, posteriors and the E-step."""
