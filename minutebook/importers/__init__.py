"""Finds other programs' transcript files and imports them, through the public client."""
