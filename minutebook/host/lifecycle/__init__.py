"""Starts, reloads and stops the components of a process, including those of plugins."""
