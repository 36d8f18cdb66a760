"""Copies of checkpoints, the ledger and backups, in an S3 bucket with Object Lock."""
