"""Commands that define services and deliver messages to them."""
