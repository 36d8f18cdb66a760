"""Withdraws the usage on a pi tool's result once the subagents that it sums up are imported.

Outside its parent's folder, nothing in a subagent's file names the parent. But it used exactly the
sum's tokens while the parent's call was open. Each sum, and each session that has responses, is
listed under its day. Both are listed before either is looked for, so the later finds the earlier.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import NamedTuple

from minutebook.commands.executor import Executor
from minutebook.domain import errors
from minutebook.domain.events import Caller, Change, Claim, Event
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.formats.pi import DELEGATES, Pi
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

_TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
_DAY_MICROS = 86_400 * 10**6
_LONGEST_CALL_MICROS = 7 * _DAY_MICROS
_MESSAGES_SINCE_CALL = 200


class _Sum(NamedTuple):
    """A result's usage event, and the times between which its call was open."""

    session_id: str
    version: int
    since: int
    until: int

    @classmethod
    def of(cls, claim: Claim) -> "_Sum":
        session_id, *numbers = claim.digest.split("/")
        return cls(session_id, *map(int, numbers))

    @property
    def times(self) -> list[int]:
        """A time in each of the call's days."""
        return [*range(self.since, self.until, _DAY_MICROS), self.until]


async def withdraw_sums(
    log: Log, executor: Executor, caller: Caller, events: Sequence[Event], *after: Session
) -> list[Event]:
    """Withdraws the sums that these events of one owner complete, and returns what that appended.

    `after` are the states that an append has left, if the sessions are not new.
    """
    origins = [*((it.id, it.origin) for it in after), *((it.stream_id, it.facts) for it in events)]
    ids = {id_ for id_, it in origins if type(it) is e.SessionCreated and it.harness == Pi.harness}
    if reports := [it for it in events if it.stream_id in ids and it.type == e.UsageRecorded.type]:
        await executor.commit_with_retry(partial(_list, log, caller, reports))
        with suppress(errors.SessionNotFound, errors.SessionErased):  # It has only just gone.
            return await executor.commit_with_retry(partial(_withdraw, log, caller, reports))
    return []


def _list(log: Log, caller: Caller, reports: Sequence[Event]) -> UnitOfWork:
    claims = set()
    for report in reports:
        claims.add(Claim(_scope("responses", report.owner, _time(report)), report.stream_id))
        if found := _as_sum(log, report):
            value = "/".join(map(str, found))
            claims.update(Claim(_scope("sums", report.owner, it), value) for it in found.times)
    pending, lacking = UnitOfWork(caller), claims.difference(log.claims.holders(claims))
    # No session holds these claims, since a deleted subagent's usage stays in the totals.
    pending.conditions.claims += [(it, it.scope) for it in lacking]
    return pending


def _as_sum(log: Log, report: Event) -> _Sum | None:
    facts = report.facts_as(e.UsageRecorded)
    if facts.model or facts.inherited or not (facts.response and any(_tokens([report]))):
        return None
    messages = log.backwards(report.stream_id, report.version, [e.MessageAppended.type])
    own = next(messages, None)
    if not (own and own.version == report.version - 1):
        return None
    results = own.facts_as(e.MessageAppended).results
    if not (results and DELEGATES.search(results[0].tool or "")):
        return None
    since, until = _time(own), _time(report)
    for message in islice(messages, _MESSAGES_SINCE_CALL):
        if any(call.id == results[0].id for call in message.facts_as(e.MessageAppended).calls):
            since = _time(message)
            break
    return _Sum(report.stream_id, report.version, max(since, until - _LONGEST_CALL_MICROS), until)


def _withdraw(log: Log, caller: Caller, reports: Sequence[Event]) -> UnitOfWork:
    owner, times = reports[0].owner, [*map(_time, reports)]
    sums: defaultdict[str, list[_Sum]] = defaultdict(list)
    for it in sorted({*map(_Sum.of, _listed(log, "sums", owner, times))}):
        if any(it.since <= time <= it.until for time in times):
            sums[it.session_id].append(it)
    pending, sessions = UnitOfWork(caller), _Sessions(log)
    for parent in filter(None, map(log.load, sums)):
        if not (parent.deleted or parent.key_destroyed):
            changes = sessions.withdrawals(parent, sums[parent.id])
            pending.extend(log.key(parent.id), parent.version, changes)
    return pending


class _Sessions:
    """Compares sums with sessions, each of which it reads once."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._load = cache(log.load)
        self._reports = cache(self._read_reports)

    def withdrawals(self, parent: Session, sums: Iterable[_Sum]) -> Iterator[Change]:
        """A withdrawal has no source, so a reparse keeps it. The tally stays, to catch copies."""
        corrections = self._log.of_type([parent.id], e.UsageCorrected.type)
        corrected = {it.facts_as(e.UsageCorrected).response for it in corrections}
        for it in sums:
            [report] = self._log.fetch([(parent.id, it.version)]).values()
            facts = report.facts_as(e.UsageRecorded)
            response, usage = facts.response or "", facts.usage
            if response not in corrected and _tokens([report]) in self._used_during(it, parent):
                nothing = usage.plus(usage, sign=-1)
                withdrawal = e.UsageCorrected(
                    response=response, previous=usage, usage=nothing, withdrawn=True
                )
                yield Change(withdrawal, occurred_at=report.happened_at)

    def _used_during(self, call: _Sum, parent: Session) -> list[list[int]]:
        """The tokens of each other session, of all of them, and of the parent's known subagents."""
        groups: defaultdict[str, dict[object, Event]] = defaultdict(dict)
        ids = {it.digest for it in _listed(self._log, "responses", parent.owner, call.times)}
        for other in filter(None, map(self._load, ids - {parent.id})):
            # What a person imports must not lower the usage in the organisation's record.
            if to_micros(other.updated_at) < call.since or parent.collected > other.collected:
                continue
            is_child = other.origin.parent_key == parent.origin.key
            for response, report in self._reports(other.id).items():
                is_during = call.since <= _time(report) <= call.until
                if is_during and response not in self._reports(parent.id):  # A fork has copies.
                    for group in (other.id, "all", *["children"] * is_child):
                        groups[group][response] = report
        return [_tokens(group.values()) for group in groups.values()]

    def _read_reports(self, session_id: str) -> dict[object, Event]:
        events = self._log.of_type([session_id], e.UsageRecorded.type)
        return {it.facts_as(e.UsageRecorded).response or it.position: it for it in events}


def _listed(log: Log, kind: str, owner: str, times: Iterable[int]) -> list[Claim]:
    found = log.claims.of_scopes({_scope(kind, owner, time) for time in times})
    return [claim for claims in found.values() for claim, _ in claims]


def _scope(kind: str, owner: str, time: int) -> str:
    return f"pi-{kind}:{owner}:{time // _DAY_MICROS}"


def _time(event: Event) -> int:
    return to_micros(event.happened_at)


def _tokens(reports: Iterable[Event]) -> list[int]:
    facts = [it.facts_as(e.UsageRecorded) for it in reports]
    return [sum(vars(it.reported or it.usage)[name] or 0 for it in facts) for name in _TOKENS]
