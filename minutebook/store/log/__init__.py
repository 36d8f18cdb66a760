"""The event log: loading aggregates, and committing their new events in batches."""
