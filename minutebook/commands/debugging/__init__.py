"""Commands that begin a replay or an investigation."""
