"""The service aggregate: a definition that answers incoming messages with sessions."""
