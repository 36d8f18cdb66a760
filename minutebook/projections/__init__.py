"""The read side: one module a read model, and the worker that builds them."""
