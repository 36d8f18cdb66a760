"""Drives and records agents over the Agent Client Protocol, through the client alone."""
