"""Contains an agent with a sandbox of the operating system."""
