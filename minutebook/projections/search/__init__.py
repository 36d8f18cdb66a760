"""The search read model: a full-text index that holds keyed digests instead of words."""
