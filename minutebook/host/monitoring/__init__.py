"""What a running process reports about itself: logs, metrics, readiness and lag."""
