"""Commands that erase, redact, place legal holds and clean up expired sessions."""
