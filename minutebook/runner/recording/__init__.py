"""Turns an agent's ACP frames into entries, and appends them to its session."""
