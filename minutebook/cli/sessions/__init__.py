"""`minutebook sessions`, `search`, `events` and `watch`."""
