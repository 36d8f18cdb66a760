"""`minutebook acp`, which records the sessions between an editor and its agent."""
