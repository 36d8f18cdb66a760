"""Writes the folder of a legal matter: pages, JSON lines, bundles and a signed manifest."""
