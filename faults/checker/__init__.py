"""Judges a run by what clients, the tables and the topic showed. It imports no Minutebook code."""
