"""The commands that run, inspect, back up and repair a deployment."""
