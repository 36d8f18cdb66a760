"""The client's methods, one module for each feature. `AsyncClient` inherits them all."""
