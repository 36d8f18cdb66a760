"""PostgreSQL and Kafka as local processes, for tests, demos and development."""
