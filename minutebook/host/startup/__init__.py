"""The built-in components, and how each is wired to the others when a process starts."""
