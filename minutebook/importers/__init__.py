"""Transcript files into commands, through the public client."""
