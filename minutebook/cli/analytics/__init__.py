"""`minutebook usage` and `export`."""
