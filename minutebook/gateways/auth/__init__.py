"""Finds out who is calling from their token, and limits how often they may call."""
