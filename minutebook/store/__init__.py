"""The log: recorder, mapper, keys, blobs and migrations, on `eventsourcing`."""
