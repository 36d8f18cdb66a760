"""The actions read model: every tool call, under keyed digests of its files and its commits.

A deleted session's calls stay until its key is destroyed, since a legal hold may need them.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from minutebook.domain.events import Event, Facts
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.runs import events as r
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces, telemetry
from minutebook.domain.session.reparse import MessageRevised, SessionReparsed
from minutebook.domain.values import to_micros
from minutebook.formats.actions.effects import FILE_KINDS, Effect
from minutebook.formats.actions.records import decision_in, may_hold_decision
from minutebook.formats.actions.tools import is_unknown
from minutebook.formats.actions.typed_commands import may_be_output, may_be_typed
from minutebook.formats.derived import embedded
from minutebook.projections.actions.calls import CallReader, is_typed, needs_folder, typed_call_id
from minutebook.projections.actions.index import CALLS_IN_EVENT, KIND_BITS, Call, Index, Mark
from minutebook.projections.actions.terms import Digests
from minutebook.projections.engine.projection import Projection
from minutebook.projections.engine.purged_sessions import reading_purged_sessions_again
from minutebook.projections.search.terms import key_for
from minutebook.store.database import Transaction, insert
from minutebook.store.log.event_log import Log

_SETTINGS = ("turn_context", "permission-mode")
_FREQUENT = frozenset({e.UsageRecorded, e.UsageCorrected, e.OutputContinued})
"""These add no row, and are skipped before any slower test."""
_FILE_BITS = sum(KIND_BITS[kind] for kind in FILE_KINDS)
_DECISION_BYTES = 4096
"""A sealed record that is larger than this is not opened to look for a decision."""
_SET_PROJECT = "UPDATE sessions SET project = ? WHERE id = ?"


def project(tx: Transaction, events: Sequence[Event], log: Log) -> None:
    created = [
        (event.stream_id, facts.harness or "", facts.project or "")
        for event in events
        if type(facts := event.facts) is e.SessionCreated
    ]
    insert(tx, "sessions", created)
    _Batch(tx, log, events).apply()


def _ends(facts: Facts) -> bool:
    return isinstance(facts, e.KeyDestroyed)


PROJECTION = Projection(
    "actions", "2", reading_purged_sessions_again(project), forgets_on=_ends, scrub="VACUUM"
)

_Changing = e.MessageCorrected | e.MessagesSuperseded | SessionReparsed | e.SessionUpdated
_Removing = e.ContentRedacted | e.KeyDestroyed


@cache
def _changes_rows(kind: type[Facts]) -> bool:
    return issubclass(kind, _Changing | _Removing)


class _Batch:
    def __init__(self, tx: Transaction, log: Log, events: Sequence[Event]) -> None:
        self._tx = tx
        self._log = log
        self._index = Index(tx)
        self._harnesses = self._index.harnesses({event.stream_id for event in events})
        self._events = [
            event
            for event in events
            if type(event.facts) not in _FREQUENT and event.stream_id in self._harnesses
        ]
        self._reader = CallReader(log, events)
        self._digests = cache(Digests)
        self._key_for = cache(partial(key_for, log))
        self._stale: set[int] = set()
        """The calls whose terms depend on an event that has come or gone."""

    def apply(self) -> None:
        marks = [mark for event in self._events for mark in self._marks(event)]
        self._index.add_marks(marks)
        harnesses = self._harnesses
        self._add([call for it in self._events for call in _calls(it, harnesses[it.stream_id])])
        for event in self._events:
            if _changes_rows(type(event.facts)):
                self._change(event)
        self._stale.update(
            it.id for it in self._index.committing(it for it in marks if it.kind == "result")
        )
        self._renew(self._index.calls(sorted(self._stale)))

    def _add(self, calls: list[Call]) -> None:
        """Adds calls without the terms of their commits, which need the results too."""
        self._log.keys.get_many({it.session_id for it in calls})  # Caches them with one query.
        read: list[tuple[Call, list[Effect]]] = []
        for call in calls:
            if self._is_of_unknown_tool(call):
                read.append((call._replace(kinds=KIND_BITS["other"]), []))
            elif request := self._reader.request(call, self._harnesses[call.session_id]):
                kinds = sum({KIND_BITS[it.kind] for it in request.effects})
                files = [Effect(*it[:2]) for it in request.effects if it.kind in FILE_KINDS]
                read.append((call._replace(kinds=kinds), files))
                if kinds & KIND_BITS["commit"]:
                    self._stale.add(call.id)
        relative = (call for call, files in read if any(map(needs_folder, files)))
        marks, rows = self._index.marks(relative, "meta", "setting"), []
        for call, files in read:
            if call.id in marks:
                harness = self._harnesses[call.session_id]
                files = self._reader.placed(call, files, harness, marks[call.id])
            rows.append(self._with_terms(call, files, []) if files else call)
        self._index.add(rows)

    def _is_of_unknown_tool(self, call: Call) -> bool:
        """Such a call has no terms, so its content need not be opened."""
        event = self._reader.event(call.session_id, call.version)
        if is_typed(call) or not (event and event.sealed):
            return False
        tool = event.facts_as(e.MessageAppended).calls[call.number].tool or ""
        return not is_alias(tool) and is_unknown(tool, self._harnesses[call.session_id])

    def _renew(self, calls: list[Call]) -> None:
        marks, rows = self._index.marks(calls, "meta", "setting", "result"), []
        for call in calls:
            harness, own = self._harnesses[call.session_id], marks[call.id]
            if request := self._reader.request(call, harness):
                effects = self._reader.placed(call, request.effects, harness, own)
                made = self._reader.ending(call, request, own).commits(effects)
                rows.append(self._with_terms(call, effects, [it.id for it in made if it.id]))
        self._index.remove(calls)
        self._index.add(rows)

    def _with_terms(self, call: Call, effects: list[Effect], commits: list[str]) -> Call:
        files = (it.target for it in effects if it.kind in FILE_KINDS)
        key = self._key_for(call.tenant, call.owner)  # Without one, the owner has been erased.
        return call.with_terms(self._digests(key).of_call(files, commits)) if key else call

    def _marks(self, event: Event) -> Iterator[Mark]:
        facts, at = event.facts, event.version
        mark = partial(Mark, event.stream_id)
        if isinstance(facts, e.MessageAppended):
            if facts.visibility != "context":
                place = _place(facts, at)
                yield from (mark("result", it.id, place, at) for it in facts.results)
                if facts.spoken and facts.role == "user":
                    yield mark("prompt", "", place, at)
                elif facts.parent_id and may_be_output(facts, self._harnesses[event.stream_id]):
                    yield mark("result", typed_call_id(facts.parent_id), place, at)
        elif self._is_setting(event):
            yield mark("setting", "", at, at)
        elif type(facts) is e.SessionCreated or (type(facts) is e.SessionUpdated and facts.meta):
            yield mark("meta", "", at, at)
        elif type(facts) is r.InteractionAnswered and (call_id := self._asked_about(event, facts)):
            yield mark("answer", call_id, at, at)
        elif type(facts) is e.StateRecorded and (call_id := self._decided_on(event, facts)):
            yield mark("decision", call_id, at, at)

    def _is_setting(self, event: Event) -> bool:
        facts = event.facts
        if type(facts) is e.RunStarted:  # It holds the line of a turn's context.
            return bool(facts.source) and self._harnesses[event.stream_id] == "codex"
        if type(facts) is e.HarnessEventRecorded:
            return facts.name in _SETTINGS
        return type(facts) in (r.RunQueued, r.SessionConfigured)

    def _asked_about(self, event: Event, answer: r.InteractionAnswered) -> str | None:
        for earlier in self._log.backwards(
            event.stream_id, event.version, [r.InteractionOpened.type]
        ):
            opened = earlier.facts
            if (
                isinstance(opened, r.InteractionOpened)
                and opened.interaction_id == answer.interaction_id
            ):
                return opened.call_id
        return None

    def _decided_on(self, event: Event, state: e.StateRecorded) -> str | None:
        """Telemetry and Copilot CLI give a decision a record of its own, which is kept unmapped."""
        is_copilots = self._harnesses[event.stream_id] == "copilot-cli"
        namespace = pieces.NAMESPACE if is_copilots else telemetry.RUNTIME
        if state.namespace != namespace or len(event.sealed or b"") > _DECISION_BYTES:
            return None
        content = self._log.open(event, original=True)
        data = content.original.data if content and content.original else b""
        found = decision_in(embedded(data)) if may_hold_decision(data) else None
        if not (found and self._log.keys.get(event.owner)):
            return None
        return self._log.owner_name_hasher(event.owner).name(found[0])

    def _change(self, event: Event) -> None:
        facts, index, session_id = event.facts, self._index, event.stream_id
        if isinstance(facts, e.SessionUpdated | SessionReparsed) and facts.project:
            self._tx.execute(_SET_PROJECT, [facts.project, session_id])
        if isinstance(facts, e.MessageCorrected):
            self._correct(event, facts)
        elif isinstance(facts, e.MessagesSuperseded):
            span = session_id, facts.first, event.version
            index.remove(index.calls_of(*span))
            index.remove_marks(
                it for it in index.marks_of(*span) if it.kind in ("result", "prompt")
            )
        elif isinstance(facts, SessionReparsed) and facts.replaced:
            self._withdraw(session_id, set(facts.replaced), is_redacted=False)
        elif isinstance(facts, e.ContentRedacted):
            self._withdraw(session_id, set(facts.versions), is_redacted=True)
        elif isinstance(facts, e.KeyDestroyed):
            index.purge(index.calls_of(session_id))
            self._tx.execute("DELETE FROM marks WHERE session_id = ?", [session_id])
            self._tx.execute("DELETE FROM sessions WHERE id = ?", [session_id])

    def _correct(self, event: Event, facts: e.MessageCorrected) -> None:
        """Removes the calls that a correction replaces, but keeps any that was edited away."""
        reader, session_id = self._reader, event.stream_id
        if not (previous := reader.event(session_id, facts.previous_version)):
            return
        self._index.remove_marks(self._marks(previous))
        ids = [call.id for call in _calls(previous, self._harnesses[session_id])]
        if not (calls := self._index.calls(ids)):
            return
        self._index.remove(calls)
        source = previous.facts_as(e.MessageAppended).source
        # Another file, such as Cursor's database, describes the same calls in other words.
        if (
            source
            and facts.source
            and source.id == facts.source.id
            and reader.content(session_id, event.version)
        ):
            was, now = (
                [(it.name, it.arguments, it.blob) for it in reader.parts(session_id, version)]
                for version in (previous.version, event.version)
            )
            gone = (it for it in calls if was[it.number :] and was[it.number] not in now)
            self._index.add([it._replace(is_former=1) for it in gone])

    def _withdraw(self, session_id: str, versions: set[int], *, is_redacted: bool) -> None:
        """Removes these events' calls, and renews those whose folder or result they gave."""
        index = self._index
        span = session_id, min(versions, default=0), max(versions, default=0)
        marks = [it for it in index.marks_of(*span) if it.version in versions]
        index.purge([it for it in index.calls_of(*span) if it.version in versions])
        # Only a decision's mark was made from content. The others still say what the facts do.
        index.remove_marks(it for it in marks if it.kind == "decision" or not is_redacted)
        kinds = {it.kind for it in marks}
        bits = KIND_BITS["commit"] * ("result" in kinds) + _FILE_BITS * bool(
            kinds & {"meta", "setting"}
        )
        if bits:
            self._stale.update(it.id for it in index.calls_of(session_id) if it.kinds & bits)
            self._reader = CallReader(self._log)  # The batch's events may still have the content.


def _place(facts: e.MessageAppended, version: int) -> int:
    if isinstance(facts, MessageRevised) and facts.line:
        return facts.line.version
    return e.shown_at(facts, version)


def _calls(event: Event, harness: str) -> list[Call]:
    """The event's calls. Only its content can show whether a typed command really is one."""
    facts = event.facts
    if "calls" not in vars(facts) or not isinstance(facts, e.MessageAppended):
        return []
    calls = facts.calls
    if may_be_typed(facts, harness):
        calls = [e.ToolCall(id=typed_call_id(facts.message_id))]
    if not calls or facts.visibility == "context":  # That repeats an earlier message for the model.
        return []
    # A correction's calls are `inherited` from the message's own earlier version.
    is_new = not isinstance(facts, e.MessageCorrected)
    where = event.version, _place(facts, event.version), to_micros(event.happened_at)
    return [
        Call(
            event.position * CALLS_IN_EVENT + number,
            *(event.stream_id, event.owner, event.tenant, call.id),
            *where,
            is_copy=int(facts.inherited or (is_new and call.inherited)),
        )
        for number, call in enumerate(calls)
    ]
