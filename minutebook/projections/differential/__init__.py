"""Differential replay: builds a second copy of a read model, and compares the two row by row."""
