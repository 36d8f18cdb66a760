"""Assembles and runs a Minutebook process: settings, start-up, monitoring and operations."""
