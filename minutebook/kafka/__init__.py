"""Kafka's settings and clients, which the relay, the workers and the SDK's consumer share."""
