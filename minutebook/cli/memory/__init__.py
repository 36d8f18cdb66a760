"""`minutebook memory`, `proposals`, `reflect` and `attempts`."""
