"""`minutebook cases`, which makes regression tests from recorded sessions."""
