"""Works out the entries that bring a session in line with its timeline.

The log only grows. So when a message belongs before stored ones, or a stored one is improved, the
messages from there on are superseded and appended again. They keep their runs, and neither their
usage nor their tool calls count again.

Each turn is one run. A turn that lies before a stored run gets a *late* run.
"""

import json
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from minutebook.domain import limits
from minutebook.domain.session.telemetry import OWN_RESPONSE
from minutebook.domain.values import from_micros
from minutebook.formats import base as f
from minutebook.formats.lines import Json
from minutebook.formats.otlp.messages import essence
from minutebook.formats.otlp.steps import Ending, Request
from minutebook.formats.otlp.timeline import Item, Note, Timeline
from minutebook.formats.otlp.turns import StoredRun, Turn, turns_of
from minutebook.formats.prompts import user_message

NAMESPACE = "otlp"
"""What cannot be mapped is kept as framework state in this namespace."""

_NEW_RUN = "new"
_SHARED_BYTES = 256


@dataclass(slots=True)
class Planned:
    entry: Json
    run_id: str | None = None
    """The run that the entry belongs to, if that is not the one in progress."""
    is_retold: bool = False
    """Whether the message was stored before."""
    names: list[str] = field(default_factory=list)
    """What the session will know once it has the entry."""
    ends_latest: bool = False
    """Whether the entry corrects the outcome of the latest run, and so the session's state."""


@dataclass(slots=True)
class Plan:
    entries: list[Planned] = field(default_factory=list)
    supersede_from: int = 0


def system_name(message: Json) -> str:
    return f"system {essence(message)}"


def usage_names(step: Request) -> list[str]:
    """The names that say under which record's id the usage was stored, and which others it has."""
    return [f"{kind} {name}" for kind in ("usage", "also") for name in step.names]


def guess_name(time: int) -> str:
    """The name that says that a run was ended at this time only because the next turn began."""
    return f"guessed end {time}"


def plan(
    timeline: Timeline,
    key: str,
    runs: Sequence[StoredRun] = (),
    known: Container[str] = (),
    rewritable_from: int | None = None,
    file_until: int = 0,
    *,
    file_has_runs: bool = False,
) -> Plan:
    """`known` has the `names` of earlier entries. Messages before `rewritable_from` must stay.

    The session's transcript file has the messages up to the time `file_until`.
    """
    turns = turns_of(timeline, runs)
    changed = {it for it in timeline.items if it.is_changed or not (it.version or it.is_in_file)}
    strays = {it for turn in turns if _start_of(turn) > file_until for it in _strays(turn)}
    if not (supersede_from := _first_version(timeline, changed | strays, rewritable_from)):
        supersede_from = _first_version(timeline, changed, rewritable_from)
        strays = set()
    last_stored = max((number for number, turn in enumerate(turns) if turn.runs), default=-1)
    planner = _Planner(key, runs, known, supersede_from, file_until if file_has_runs else 0)
    for number, turn in enumerate(turns):
        # Messages that cannot be appended again stay in their run.
        staying = (it.run_id for it in turn.items if it.version and it not in strays)
        planner.add(turn, next(filter(None, staying), None), is_late=number < last_stored)
    return Plan(planner.entries, supersede_from)


def kept_entries(records: Iterable[Json]) -> Iterator[Planned]:
    """Keeps what was not mapped. A large value, such as a list of tools, is kept only once."""

    def keep(value: Json, time: int | None) -> Planned:
        entry = {"type": "state", "namespace": NAMESPACE, "summary": True}
        entry |= {"original": {"data": json.dumps(value).encode()}}
        entry |= {"occurred_at": from_micros(time) if time else None}
        return Planned(entry, names=[f"kept {f.digest(value)}"])

    for record in records:
        record = record | {"attributes": dict(record.get("attributes", ()))}
        places = [(record["attributes"], name) for name in record["attributes"]]
        for holder, name in [*places, (record, "resource")]:
            if len(f.json_text(value := holder.get(name))) >= _SHARED_BYTES:
                holder[name] = {"kept_as": f.digest(value)}
                yield keep(holder[name] | {"value": value}, record.get("end_micros"))
        yield keep(record, record.get("end_micros"))


def _strays(turn: Turn) -> Iterator[Item]:
    """The stored messages that are in another turn's run, since a late record has divided them."""
    own = {run.id for run in turn.runs}
    return (it for it in turn.items if it.version and it.run_id not in own)


def _first_version(timeline: Timeline, changed: set[Item], rewritable_from: int | None) -> int:
    """From where to supersede the stored messages. If that is 0, the new ones go after them."""
    items = timeline.items
    first = next((n for n, it in enumerate(items) if it in changed), len(items))
    versions = [it.version for it in (*items[first:], *timeline.removed) if it.version]
    lowest = min(versions, default=0)
    written = [it for it in items if not 0 < it.version < lowest]
    is_allowed = rewritable_from is not None and lowest >= rewritable_from
    is_small = len(written) <= limits.OTLP_REWRITE_MESSAGES.value
    return lowest if is_allowed and is_small and not any(it.is_redacted for it in written) else 0


class _Planner:
    def __init__(
        self,
        key: str,
        runs: Sequence[StoredRun],
        known: Container[str],
        supersede_from: int,
        file_runs_until: int,
    ) -> None:
        self.entries: list[Planned] = []
        self._key = key
        self._runs = runs
        self._known = known
        self._supersede_from = supersede_from
        self._file_runs_until = file_runs_until
        self._open = next((it.id for it in runs if it.is_open), None)
        self._time = max((max(it.started, it.worked) for it in runs if it.is_open), default=0)

    def add(self, turn: Turn, fallback_run_id: str | None, *, is_late: bool) -> None:
        rows = list(filter(None, map(self._planned, turn.rows)))
        stored, ending = turn.run, turn.ending
        if ending and ending.error is not None and ending.name in self._known:
            ending = None if stored else Ending(time=ending.time, sources=())
        is_failure = bool(ending and ending.error is not None)
        run_id, late = stored.id if stored else fallback_run_id, None
        if not run_id and (is_failure or self._needs_run(turn)):
            late = self._start(turn, is_late=is_late)
            run_id = late or _NEW_RUN
        for planned in rows:
            planned.run_id = None if run_id == _NEW_RUN else run_id
        self.entries += rows
        last = max(
            [_start_of(turn), *(it.time for it in turn.items), *(it.time for it in turn.requests)]
        )
        if late or (run_id and run_id == self._open):
            self._time = self._time if late else max(self._time, last)
            if ending or late or (turn.is_over and not stored):
                self._end(ending.time if ending else last, late, ending)
        elif ending and is_failure and run_id and not (stored and stored.has_failed):
            self._end(ending.time, run_id, ending)  # The run was taken to have completed.
            self.entries[-1].ends_latest = bool(stored and stored.is_latest and not self._open)

    def _needs_run(self, turn: Turn) -> bool:
        if _start_of(turn) <= self._file_runs_until:
            return False
        reports = [it for it in turn.requests if it.seen.usage or it.is_in_file]
        if turn.items or any(not self._is_stored(it) for it in reports):
            return True
        # Usage stays where it was stored, which may be in the run of a later turn.
        time = turn.ending.time if turn.ending and reports else 0
        return any(run.started < time < run.worked for run in self._runs)

    def _is_stored(self, step: Request) -> bool:
        is_known = any(name in self._known for name in usage_names(step))
        return is_known or all(it.is_done for it in step.sources)

    def _start(self, turn: Turn, *, is_late: bool) -> str | None:
        """Returns a name for the run if it is late."""
        time, late = _start_of(turn), f"late-{len(self.entries)}" if is_late else None
        if not late:
            if self._open:
                self._end(min(self._time, time))
            self._open, self._time = _NEW_RUN, time
        seen = next((it.seen for it in turn.requests), None)
        about = {"model": seen.model, "provider": f.identifier(seen.provider)} if seen else {}
        entry = {"type": "run_start", "occurred_at": from_micros(time), **about}
        self.entries.append(Planned(entry, late))
        return late

    def _end(self, time: int, run_id: str | None = None, ending: Ending | None = None) -> None:
        """Without `run_id`, ends the run that is in progress."""
        planned = Planned({"type": "run_end", "occurred_at": from_micros(time)}, run_id)
        if not ending:
            planned.names.append(guess_name(time))
        elif ending.error is None:
            planned.entry["stop_reason"] = f.identifier(ending.stop_reason)
        else:
            error = ending.error[: limits.CHUNK_CHARS.value]
            planned.entry |= {"outcome": "failed", "stop_reason": "error", "error": error}
            planned.names.append(ending.name)
        self.entries.append(planned)
        self._open = self._open if run_id else None

    def _planned(self, row: Item | Note) -> Planned | None:
        if isinstance(row, Note):
            return self._usage(row.step, row.after) if isinstance(row.step, Request) else None
        if row.is_in_file:
            return None
        if row.version and not (self._supersede_from and row.version >= self._supersede_from):
            return None
        entry = _message(row) | {"id": row.id, "occurred_at": from_micros(row.time)}
        planned = Planned(entry, is_retold=bool(row.version or row.is_counted))
        if row.role == "system" and not planned.is_retold:
            planned.names.append(system_name(row.message))
        return planned

    def _usage(self, step: Request, answer: Item | None) -> Planned | None:
        seen = step.seen
        stored_as = next((it for it in step.names if f"usage {it}" in self._known), None)
        if not seen.usage or all(it.is_done for it in step.sources):
            return None
        if stored_as is None and any(f"also {it}" in self._known for it in step.names):
            return None
        if stored_as and len(step.sources) == 1:  # One record cannot add to what it said itself.
            return None
        own_id = OWN_RESPONSE + f.digest([self._key, stored_as or step.names[0]])
        entry = {
            "type": "usage",
            "usage": without_cache(seen.usage),
            "response_id": step.shared_id or own_id,
            "former_id": own_id if stored_as and step.shared_id else "",
            "message_id": answer.id if answer else "",
            "model": seen.model,
            "covers": "requests" if step.is_summary else "request",
            "occurred_at": from_micros(step.time),
        }
        names = [f"usage {stored_as or step.names[0]}", *(f"also {it}" for it in step.names)]
        return Planned(entry, names=[name for name in names if name not in self._known])


def without_cache(usage: Json) -> Json:
    """The conventions count cached tokens as input. A count too small for that leaves them out."""
    cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
    if usage.get("input_tokens", -1) < cached:
        return usage
    return usage | {"input_tokens": usage["input_tokens"] - cached}


def _start_of(turn: Turn) -> int:
    """When the turn's work began, or else the span that reports its end."""
    ending = [it.start for it in turn.ending.sources] if turn.ending else []
    starts = [item.time for item in turn.items]
    starts += (source.start for step in turn.requests for source in step.sources)
    return min(starts or ending, default=0)


def _message(item: Item) -> Json:
    message = item.message
    parts = [
        f.media_part(part, part["media_type"], part["encoded"]) if "encoded" in part else part
        for part in message["parts"]
    ]
    if item.role == "user" and "preview" not in message:
        return user_message(parts, injected=bool(message.get("injected")))
    stop_reason = f.identifier(message.get("stop_reason"))
    return message | {"type": "message", "parts": parts, "stop_reason": stop_reason}
