"""The session aggregate: its events, its state, and the rules that decide new events."""
