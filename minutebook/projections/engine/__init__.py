"""The engine shared by all read models: it builds, stores, rebuilds and waits for them."""
