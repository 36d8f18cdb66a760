"""Commands that define and fire schedules."""
