"""Renders a change to a file as a unified diff, for people to read."""

import difflib
from itertools import islice, takewhile

_CONTEXT_LINES = 3
_MATCHED_LINES = 500


def diff(path: str, before: str, after: str) -> str:
    """Return a unified diff without line numbers, since an agent may send only part of a file."""
    old, new = _lines(before), _lines(after)
    head = max(_shared(old, new) - _CONTEXT_LINES, 0)
    old, new = old[head:], new[head:]
    tail = max(_shared(old[::-1], new[::-1]) - _CONTEXT_LINES, 0)
    old, new = old[: len(old) - tail], new[: len(new) - tail]
    if max(len(old), len(new)) <= _MATCHED_LINES:
        hunks = islice(difflib.unified_diff(old, new, n=_CONTEXT_LINES), 2, None)
        lines = ["@@" if line.startswith("@") else line for line in hunks]
    else:  # difflib can take cubic time, which would block the renewal of every run's lease.
        lines = ["@@", *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    return "\n".join([f"--- {path}", f"+++ {path}", *lines])


def _lines(text: str) -> list[str]:
    # `splitlines` would hide a form feed or a carriage return that is being added.
    return text.removesuffix("\n").split("\n") if text else []


def _shared(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new)))
