"""The schedule aggregate: a prompt that starts sessions by itself, on a timetable."""
