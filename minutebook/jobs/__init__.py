"""Loops that read and issue commands."""
