"""Starts an agent's process, and speaks the Agent Client Protocol with it."""
