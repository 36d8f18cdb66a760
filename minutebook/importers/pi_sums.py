"""Finds the pi subagents that a tool's result sums up, wherever their files were imported from.

Outside its parent's folder, nothing in a subagent's file names the parent. But it ended while the
parent's call was open, and its tokens are the ones that the call's result reports.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from operator import attrgetter

from minutebook.api.events import EventRecord
from minutebook.api.sessions import SessionRow
from minutebook.client.blocking import Client
from minutebook.domain import errors
from minutebook.domain.entries import UsageReport
from minutebook.domain.messages import Usage
from minutebook.domain.session import events as e
from minutebook.formats.pi import DELEGATES, Pi

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_END = attrgetter("updated_at")


def withdraw_sums(book: Client, changed: set[str], since: datetime) -> None:
    """Takes back each sum that the `changed` sessions, which began at `since` or later, repeat."""
    rows = sorted(book.sessions(harness=Pi.harness, since=since, archived="include"), key=_END)
    for parent in rows:
        during = [
            it for it in _ended(rows, parent.created_at, parent.updated_at) if it is not parent
        ]
        inside = [it for it in during if it.created_at >= parent.created_at and any(_tokens(it))]
        if inside and not changed.isdisjoint(it.id for it in (parent, *inside)):
            # The session may have been erased, or belong to a collector.
            with suppress(errors.SessionErased, errors.SessionNotFound, errors.PermissionDenied):
                for withdrawal in list(_withdrawals(book, parent, inside)):
                    book.append(parent.id, withdrawal)


def _withdrawals(
    book: Client, parent: SessionRow, inside: Sequence[SessionRow]
) -> Iterator[UsageReport]:
    sums: dict[str, tuple[EventRecord, list[SessionRow]]] = {}
    called_at = parent.created_at
    for event in book.events(parent.id, types=[e.UsageRecorded.type, e.UsageCorrected.type]):
        facts = event.facts
        if event.type == e.UsageCorrected.type:
            sums.pop(facts["response"], None)
        elif facts.get("model"):  # Only a response has one.
            called_at = event.occurred_at
        elif facts.get("response") and not facts.get("inherited"):
            sums[facts["response"]] = event, _ended(inside, called_at, event.occurred_at)
    for response, (event, ended) in sums.items():
        usage = Usage.model_validate(event.facts["usage"])
        own = [it for it in ended if it.parent_id == parent.id]
        groups = [ended, own, *([it] for it in ended)]
        summed = [vars(usage)[name] or 0 for name in _TOKENS]
        is_repeated = any(
            summed == [*map(sum, zip(*map(_tokens, it), strict=True))] for it in groups
        )
        id_ = (event.content or {}).get("names", {}).get(f"#{response}")
        if id_ and is_repeated and _is_delegated(book, event):
            yield UsageReport(
                usage=usage.plus(usage, sign=-1),
                response_id=id_,
                inherited=True,
                occurred_at=event.occurred_at,
            )


def _is_delegated(book: Client, report: EventRecord) -> bool:
    """A result is stored just before its usage."""
    before = book.events(report.stream_id, after_version=report.version - 2, page_size=1)
    results = next(iter(before)).facts.get("results", ())
    return any(DELEGATES.search(it.get("tool") or "") for it in results)


def _ended(rows: Sequence[SessionRow], since: datetime, until: datetime) -> list[SessionRow]:
    return [*rows[bisect_left(rows, since, key=_END) : bisect_right(rows, until, key=_END)]]


def _tokens(row: SessionRow) -> list[int]:
    return [getattr(row.usage, name) for name in _TOKENS]
