"""Services, which answer incoming messages with sessions."""
