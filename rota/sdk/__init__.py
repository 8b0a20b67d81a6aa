"""The Python client. Its public names are those of the `rota` package."""
