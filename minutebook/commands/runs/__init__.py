"""Commands that start, steer and end runs, and the credentials of a run's agent."""
