"""The routes, by subject. Their docstrings and annotations are the OpenAPI document."""
