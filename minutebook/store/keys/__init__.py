"""The keys that seal content, and the master key that wraps them."""
