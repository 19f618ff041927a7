"""The pages and the endpoints that only they use. None is in the OpenAPI document."""
