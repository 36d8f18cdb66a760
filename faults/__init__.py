"""A seeded campaign of faults against a whole cluster. See docs/reliability.md."""
