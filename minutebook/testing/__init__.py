"""Conformance suites for what a plugin can provide, and a throwaway server for pytest."""
