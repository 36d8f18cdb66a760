"""The runner: drives and records ACP agents. It reaches the server only through the client."""
