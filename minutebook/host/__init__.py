"""The components that a process is assembled from."""
