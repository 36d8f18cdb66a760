"""A seeded campaign of faults against a whole cluster. See docs/concepts/reliability.md."""
