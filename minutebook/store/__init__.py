"""Storage: the event log, its databases, keys, proofs, backups and recovery."""
