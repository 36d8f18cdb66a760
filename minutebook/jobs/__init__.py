"""Background loops: housekeeping, timers, the ledger writer and the checkpoint signer."""
