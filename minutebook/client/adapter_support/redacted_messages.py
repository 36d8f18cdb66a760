"""Keeps a history valid for a model provider after some of its messages have been redacted."""

from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

T = TypeVar("T")
Exchange = tuple[Collection[str], Collection[str]]
"""The ids of the tool calls that an item makes, and of those that it answers."""


def closed(items: Sequence[T | None], exchange: Callable[[T], Exchange]) -> list[T]:
    """Drops the redacted items (None), and the tool calls and results that they leave unpaired.

    Providers reject a history with an unpaired call or result. An unanswered call after the last
    redacted item is kept, since it is only waiting for its result.
    """
    last_gap = max((index for index, item in enumerate(items) if item is None), default=None)
    present = {index: item for index, item in enumerate(items) if item is not None}
    if last_gap is None:
        return list(present.values())
    made_at: dict[str, int] = {}
    waiting: dict[int, set[str]] = {}
    callers: dict[int, list[int | None]] = {}
    for index, item in present.items():
        calls, results = exchange(item)
        made_at |= dict.fromkeys(calls, index)
        waiting[index], callers[index] = set(calls), [made_at.get(call) for call in results]
        for call in results:
            waiting.get(made_at.get(call, -1), set()).discard(call)
    orphans = {None, *(index for index, calls in waiting.items() if calls and index < last_gap)}
    return [item for index, item in present.items() if orphans.isdisjoint([index, *callers[index]])]
