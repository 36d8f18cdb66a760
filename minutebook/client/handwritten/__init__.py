"""The client's methods that are written by hand, because they do more than make one call."""
