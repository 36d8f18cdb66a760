"""The inventory read model, which lists sessions, schedules, proposals and services."""
