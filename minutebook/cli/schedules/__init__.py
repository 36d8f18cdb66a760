"""`minutebook schedules`."""
