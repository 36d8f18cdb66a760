"""The ways in. A gateway authenticates, translates and calls; it holds no rules."""
