"""Scores: the verdicts that people and models give to a session."""
