"""Proposals, the memory that they become, and the attempts that find them."""
