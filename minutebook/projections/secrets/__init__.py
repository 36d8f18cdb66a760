"""The read model of the secrets that sessions hold."""
