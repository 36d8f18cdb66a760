"""Builds, stores, rebuilds and waits for any read model."""
