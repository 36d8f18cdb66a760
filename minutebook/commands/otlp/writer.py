"""Appends to a session whatever it lacks of a conversation. Doing that twice changes nothing."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeVar

from minutebook.commands.otlp import stored as storage
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.domain import errors, limits
from minutebook.domain.entries import Entry, RunEnd, Source
from minutebook.domain.events import Caller, Change, Claim, Event
from minutebook.domain.session import collected, telemetry
from minutebook.domain.session.commands import SessionCommand
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.events import RunStarted
from minutebook.domain.session.redaction_bars import bar
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model
from minutebook.formats.file_reader import storable
from minutebook.formats.lines import Json
from minutebook.formats.otlp import entries as planning
from minutebook.formats.otlp.entries import Plan, Planned
from minutebook.formats.otlp.messages import essence
from minutebook.formats.otlp.steps import Ending, Request, Said, Step, in_batches
from minutebook.formats.otlp.timeline import Item, Timeline
from minutebook.store.log.event_log import Log

M = TypeVar("M", bound=Model)

_KEPT_AT_ONCE = 250
_REDACTED = "[redacted]"


@dataclass(slots=True)
class Material:
    key: str
    steps: Sequence[Step] = ()
    kept: Sequence[Json] = ()
    superseded: Event | None = None
    """The event with which a file superseded messages. Those that it lacks are put back."""
    is_written: bool = field(default=False, init=False)


class Writer:
    def __init__(self, log: Log, sessions: SessionCommands) -> None:
        self._log = log
        self._sessions = sessions

    async def write(self, caller: Caller, session_id: str, material: Material) -> Session:
        """Writes the steps in batches, so that the cost of a huge trace grows with its size."""
        *earlier, last = [*in_batches(material.steps)] or [()]
        for steps in earlier:
            if not all(source.is_done for step in steps for source in step.sources):
                await self._write(caller, session_id, Material(material.key, steps))
        rest = replace(material, steps=last, kept=material.kept[:_KEPT_AT_ONCE])
        session = await self._write(caller, session_id, rest)
        for start in range(_KEPT_AT_ONCE, len(material.kept), _KEPT_AT_ONCE):
            rest = Material(material.key, kept=material.kept[start : start + _KEPT_AT_ONCE])
            session = await self._write(caller, session_id, rest)
        return session

    async def _write(self, caller: Caller, session_id: str, material: Material) -> Session:
        """Each commit decides anew from the stored session, so any process may continue it."""

        def rule(session: Session) -> list[Change]:
            collected.check_writer(session, caller)
            if session.live.run:
                raise errors.RunActive(run_id=session.run_id)
            return _Decision(self._log, self._sessions, session, material).changes()

        while True:
            done = await self._sessions.change(caller, SessionCommand(session_id=session_id), rule)
            if material.is_written or not done.events:
                return done.state


class _Decision:
    def __init__(
        self, log: Log, sessions: SessionCommands, session: Session, material: Material
    ) -> None:
        self._log = log
        self._sessions = sessions
        self._session = session
        self._material = material
        self._naming = log.name_hasher(session)
        self._keyed = cache(self._digest)

    def changes(self) -> list[Change]:
        plan, variants = self._plan()
        # What was not mapped may quote any message, and so a redacted one too.
        records = [] if self._session.has_redactions else [*self._material.kept, *variants]
        kept = {it.names[0]: it for it in planning.kept_entries(records)}
        known = self._known(kept)
        planned = plan.entries + [it for name, it in kept.items() if name not in known]
        # A correction that changes nothing must not use up the commit.
        corrections = [it for it in planned if it.entry["type"] == "usage" and not _is_first(it)]
        planned = [it for it in planned if it.entry["type"] != "usage" or _is_first(it)]
        whole = (n for n, it in enumerate(planned, start=1) if it.is_retold or _is_late(it))
        count = max(limits.BATCH_ENTRIES.value, *whole, 0)
        while count < len(planned) and planned[count - 1].entry["type"] == "run_start":
            count += 1  # The next commit would start another run for the same prompt.
        self._material.is_written = len(planned) <= count
        planned = planned[:count] + corrections * self._material.is_written
        changes = self._decide(planned, plan.supersede_from) if planned else []
        if changes:
            names = dict.fromkeys(name for it in planned for name in it.names)
            claims = [self._claim(name) for name in names.keys() - self._known(names)]
            changes[-1].claims = (*changes[-1].claims, *claims)
        return changes

    def _plan(self) -> tuple[Plan, list[Json]]:
        log, session, material = self._log, self._session, self._material
        if not (material.steps or material.superseded):
            return Plan(), []
        lost = storage.superseded_by(log, material.superseded) if material.superseded else []
        since = min((it.time for it in lost), default=None)
        stored = storage.read(log, session, material.steps, since)
        steps = list(stored.file.beyond(material.steps))
        systems = {planning.system_name(it): it for it in _system_prompts(material.steps)}
        guesses = {run: planning.guess_name(run.ended or 0) for run in stored.runs}
        known = self._known([*systems, *_names(steps), *guesses.values()])
        for run, name in guesses.items():
            run.is_end_guessed = name in known and not run.has_failed
        known_systems = {essence(message) for name, message in systems.items() if name in known}
        items = [*_missing(lost, stored), *stored.items]
        timeline = Timeline(items, self._keyed, known_systems)
        timeline.add_all(steps)
        plan = planning.plan(
            timeline,
            material.key,
            stored.runs,
            known,
            session.telemetry_from,
            stored.file.until,
            file_has_runs=stored.file.has_runs,
        )
        variants = [*timeline.variants.values()]
        if stored.file.until:  # Claude Code's file has no system prompt.
            variants += [message for name, message in systems.items() if name not in known]
        return plan, [{"name": "message", "body": message} for message in variants]

    def _decide(self, planned: list[Planned], supersede_from: int) -> list[Change]:
        """Runs that lie in the past enclose the commit, since they do not change its state."""
        batch = EventBatch(self._session)
        if supersede_from:
            events = self._log.stream(self._session.id, after=supersede_from - 1, sealed=False)
            telemetry.supersede(batch, events)
        late = [it for it in planned if _is_late(it)]
        starts = [it for it in late if it.entry["type"] == "run_start"]
        present = [it for it in planned if not _is_late(it)]
        own = starts + present
        started: dict[str | None, RunStarted] = {}
        first = batch.session.version + 1
        entries = [self._entry(it, place) for place, it in enumerate(own, start=first)]
        if entries:
            recorded = self._sessions.record(batch.session, entries)
            for change in recorded.changes:
                source = vars(change.facts).get("source")
                if source and (run_id := own[source.start - first].run_id):
                    if isinstance(change.facts, RunStarted):
                        started[run_id] = change.facts
                    change.run_id = started[run_id].run_id if run_id in started else run_id
            batch.session, batch.changes = recorded.session, batch.changes + recorded.changes
        for end in (it for it in late if it.entry["type"] == "run_end"):
            start = started.get(end.run_id) or RunStarted(run_id=end.run_id or "")
            telemetry.end_late_run(batch, _as(RunEnd, end), start)
            if end.ends_latest and not any(it.entry["type"] == "run_start" for it in present):
                batch.changes[-1].facts = batch.changes[-1].facts.changed({"late": False})
        return batch.changes

    def _entry(self, planned: Planned, place: int) -> Entry:
        """`place` is unique in the session, since a redaction takes all entries from one place."""
        source = Source(
            name=telemetry.SOURCE_PREFIX + self._material.key,
            generation=telemetry.RETOLD if planned.is_retold or _is_late(planned) else 1,
            start=place,
            end=place,
        )
        entry = storable(planned.entry | {"source": source})
        if entry.type == "message" and self._session.has_redactions and not planned.is_retold:
            digests = telemetry.texts_of(entry.role, entry.parts, self._naming)
            if self._log.claims.holders([bar(self._session, it) for it in digests]):
                parts = [_blanked(it) for it in planned.entry["parts"] if it["type"] != "media"]
                return storable(planned.entry | {"source": source, "parts": parts, "preview": ""})
        return entry

    def _known(self, names: Iterable[str]) -> set[str]:
        claims = {self._claim(name): name for name in names}
        return {claims[claim] for claim in self._log.claims.holders(claims)}

    def _claim(self, name: str) -> Claim:
        return Claim(self._session.id, "%" + self._keyed(name))

    def _digest(self, value: str) -> str:
        return self._naming.for_stream("otlp", ascii(value))


def _as(model: type[M], planned: Planned) -> M:
    return model.model_validate(planned.entry)


def _is_late(planned: Planned) -> bool:
    """Whether the entry starts or ends a run other than the one in progress."""
    return bool(planned.entry["type"].startswith("run_") and planned.run_id)


def _is_first(usage: Planned) -> bool:
    return any(name.startswith("usage ") for name in usage.names)


def _blanked(part: Json) -> Json:
    return part | {"arguments" if part["type"] == "tool_call" else "text": _REDACTED}


def _missing(lost: list[Item], stored: storage.Stored) -> Iterator[Item]:
    """The superseded messages that neither the file nor later telemetry has brought again."""
    present = {item.id for item in stored.items}
    for item in lost:
        if not (item.id in present or item.is_redacted or stored.file.has(item.message, item.time)):
            item.version, item.is_counted = 0, True
            yield item


def _system_prompts(steps: Iterable[Step]) -> Iterator[Json]:
    for step in steps:
        if isinstance(step, Request):
            yield from step.seen.system
        elif isinstance(step, Said) and step.message["role"] == "system":
            yield step.message


def _names(steps: Iterable[Step]) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Request):
            yield from planning.usage_names(step)
        elif isinstance(step, Ending) and step.error is not None:
            yield step.name
