"""`minutebook run`, `approvals`, `runner`, `harnesses` and `acp`."""
