"""Purging a secret from the log, and keeping imports from bringing it back."""
