"""Repeats the erasures and deletes that a restored or recovered log has lost."""
