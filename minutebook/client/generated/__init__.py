"""The clients' methods that `make generate` writes from the declarations in `api/`."""
