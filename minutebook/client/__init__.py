"""The Python SDK: the clients, the Kafka consumer, and adapters for agent frameworks."""
