"""Keeps glibc from holding memory that the process has freed. Other C libraries need no help."""

import ctypes

_M_ARENA_MAX = -8


def use_one_heap() -> None:
    """Call it before threads start. Each would get a heap of its own, which no other can reuse."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
