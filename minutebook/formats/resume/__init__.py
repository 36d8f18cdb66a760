"""Writes a model context as an agent's own session file, and recognises that file's history."""
