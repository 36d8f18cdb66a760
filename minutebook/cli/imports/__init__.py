"""`minutebook import`."""
