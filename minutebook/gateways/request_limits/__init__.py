"""Counts a request's elements, so that a huge one is refused before it is decoded.

Two bytes on the wire can become 800 in memory, so the `request_bytes` limit is not enough.
"""
