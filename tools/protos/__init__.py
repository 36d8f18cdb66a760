"""Writes `proto/` from the API's declarations."""
