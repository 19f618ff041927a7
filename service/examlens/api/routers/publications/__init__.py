"""The routes under `/v1/publications`."""
