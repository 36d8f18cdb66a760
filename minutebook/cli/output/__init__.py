"""Prints rows, messages and stored text safely, for a person or for a script."""
