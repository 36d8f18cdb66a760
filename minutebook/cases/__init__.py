"""Regression tests that are made from recorded runs. It reaches the server only through `client`.

`model` says what a case is, and `files` reads and writes one. `from_session` makes a case from a
session. `observed` reads what a new run did, and `check` compares that with a case.
"""
