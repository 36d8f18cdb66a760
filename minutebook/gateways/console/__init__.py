"""The web console. Its pages call the API as the signed-in user, and hold no rules."""
