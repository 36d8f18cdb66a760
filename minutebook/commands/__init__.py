"""The write side: load an aggregate, decide, append."""
