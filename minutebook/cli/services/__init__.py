"""`minutebook services`."""
