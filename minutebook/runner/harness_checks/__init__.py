"""`minutebook harnesses check`, which tests whether an agent does what a runner needs."""
