"""Copies a whole log, to a backup file or from SQLite to PostgreSQL."""
