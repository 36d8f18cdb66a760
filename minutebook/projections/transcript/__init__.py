"""The transcript read model, which pages through and compares sessions' messages."""
