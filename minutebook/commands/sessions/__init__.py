"""Commands that create, append to, fork and delete sessions."""
