"""Detects that the log has lost its last events, and keeps the ledger used to recover it."""
