"""Differential replay: a read model built again off to the side, and compared row by row."""
