"""Queries that are answered straight from the log, and so wait for no read model."""
