"""Notices a log that has lost its last events, and keeps the ledger that mends it."""
