"""Carries the client's calls to a server over gRPC, or to a stack in the same process."""
