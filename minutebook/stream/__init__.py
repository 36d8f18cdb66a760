"""Delivers the log's events to readers: the follower, watches, cursors and the Kafka relay."""
