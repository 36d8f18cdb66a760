"""`minutebook harnesses check`, which tries an agent against what a runner needs."""
