"""`minutebook doctor`, which checks a deployment and changes nothing."""
