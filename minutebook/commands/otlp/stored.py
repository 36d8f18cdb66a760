"""Reads the end of a session: what new steps must be merged with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from minutebook.domain.counting.identities import prompt_tokens
from minutebook.domain.events import Event
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.reparse import MessageRevised
from minutebook.domain.session.state import Session
from minutebook.domain.values import to_micros
from minutebook.formats.codex import Codex
from minutebook.formats.lines import Json
from minutebook.formats.otlp.steps import SAME_MOMENT, SECOND, Ending, Request, Said, Step, Tool
from minutebook.formats.otlp.timeline import SLACK_MESSAGES, Item
from minutebook.formats.otlp.turns import StoredRun
from minutebook.store.log.event_log import Log

_TYPES = [it.type for it in (e.MessageAppended, e.MessagesSuperseded, e.UsageRecorded)]
_RUN_TYPES = [e.RunStarted.type, e.RunEnded.type]
_REPORTS_FOR_A_MESSAGE = 8


@dataclass(slots=True)
class FromFile:
    """What a transcript file has brought to the end of the session."""

    naming: NameHasher
    has_runs: bool
    """Whether the file records runs. If it does not, telemetry adds those of its turns."""
    until: int = 0
    last_role: str = ""
    ids: set[tuple[str, str | None]] = field(default_factory=set)
    request_sizes: set[int] = field(default_factory=set)

    def note(self, event: Event, facts: e.MessageAppended) -> None:
        if (time := to_micros(event.happened_at)) > self.until:
            self.until, self.last_role = time, facts.role
        self.ids.add(("message", facts.message_id))
        self.ids.update(("tool_call", call.id) for call in facts.calls)
        self.ids.update(("tool_result", result.id) for result in facts.results)

    def has(self, message: Json, time: int, file_id: str = "") -> bool:
        """The file and the telemetry share a clock, but read it at different moments."""
        if not self.until:
            return False
        ids = {(it["type"], self.naming.name(it.get("call_id", ""))) for it in message["parts"]}
        is_near = time <= self.until + SECOND and message["role"] == self.last_role != "tool"
        is_known = not self.ids.isdisjoint({*ids, ("message", file_id)})
        return time <= self.until or is_known or (is_near and not file_id)

    def beyond(self, steps: Iterable[Step]) -> Iterator[Step]:
        """Takes the messages that the file has out of the steps."""
        for step in steps:
            match step:
                case _ if not self.until:
                    yield step
                case Said() if not self.has(step.message, step.time, step.file_id):
                    yield step
                case Said() if step.message["role"] == "user" and not self.has_runs:
                    yield replace(step, is_in_file=True)
                case Tool() if step.time > self.until:
                    yield from self._tool(step)
                case Request():
                    yield self._request(step)
                case Ending():
                    yield step

    def _tool(self, step: Tool) -> Iterator[Step]:
        """A call that the file has will get its result from the file too."""
        if ("tool_call", self.naming.name(step.seen.id)) not in self.ids:
            yield step

    def _request(self, step: Request) -> Request:
        seen = replace(step.seen, system=[], history=[], output=[])
        if step.time > self.until:
            roles = [message["role"] for message in step.seen.history]
            past = len(roles) - roles[::-1].index("assistant") if "assistant" in roles else 0
            seen.history = [it for it in step.seen.history[past:] if not self.has(it, seen.start)]
            seen.output = [it for it in step.seen.output if not self.has(it, step.time)]
        if not step.shared_id and seen.usage.get("input_tokens") in self.request_sizes:
            seen.usage = {}
            return replace(step, seen=seen, is_in_file=not self.has_runs)
        return replace(step, seen=seen)


@dataclass(slots=True)
class Stored:
    items: list[Item]
    """The last messages that came from telemetry."""
    file: FromFile
    runs: list[StoredRun]


def read(log: Log, session: Session, steps: Sequence[Step], since: int | None = None) -> Stored:
    """Reads back to before the earliest step, and far enough to find the longest history."""
    requests = [it.seen for it in steps if isinstance(it, Request)]
    wanted = SLACK_MESSAGES + 2 * max((len(it.history) for it in requests), default=0)
    starts = [step.time for step in steps]
    starts += (it.start for step in steps if not isinstance(step, Ending) for it in step.sources)
    since = min([*starts, *filter(None, [since])], default=2**63) - SECOND
    file = FromFile(log.name_hasher(session), has_runs=session.origin.harness == Codex.harness)
    events, of_runs = [], []
    # A session without content has no messages to stop at. The factor allows for side requests.
    reports = _REPORTS_FOR_A_MESSAGE * wanted
    types = [*_TYPES, *_RUN_TYPES, MessageRevised.type]
    for event in _visible(log.backwards(session.id, session.version, types)):
        facts = event.facts
        of_runs.append(event._replace(sealed=None))
        if isinstance(facts, e.UsageRecorded):
            if (reports := reports - 1) < 0 and to_micros(event.happened_at) < since:
                break
            if facts.source and not facts.is_telemetry:
                file.request_sizes.add(prompt_tokens(facts.reported or facts.usage))
        elif isinstance(facts, MessageRevised):  # It may be of any age, so it ends no search.
            file.note(event, facts)
        elif isinstance(facts, e.MessageAppended):
            if (wanted := wanted - 1) < 0 and to_micros(event.happened_at) < since:
                break
            if facts.is_telemetry:
                events.append(event)
            elif facts.source:
                file.note(event, facts)
    items = items_of(log, events[::-1])
    if file.has_runs or not file.until:
        return Stored(items, file, _runs(session, of_runs[::-1]))
    since = min([since, *(it.time for it in items)])
    return Stored(items, file, _runs_beside_file(log, session, since))


def superseded_by(log: Log, event: Event) -> list[Item]:
    first = event.facts_as(e.MessagesSuperseded).first
    earlier = _visible(log.backwards(event.stream_id, event.version - 1, _TYPES), down_to=first)
    messages = [it for it in earlier if isinstance(it.facts, e.MessageAppended)]
    return items_of(log, messages[::-1])


def items_of(log: Log, events: Sequence[Event]) -> list[Item]:
    contents = log.contents((event.stream_id, event.version) for event in events)
    items = []
    for event in events:
        facts = event.facts_as(e.MessageAppended)
        message: Json = {"role": facts.role, "injected": facts.injected}
        if isinstance(content := contents.get((event.stream_id, event.version)), e.MessageContent):
            model = (content.names or {}).get(facts.model or "", facts.model or "")
            message |= {"parts": [it.model_dump() for it in content.parts], "model": model}
            message |= {"stop_reason": facts.stop_reason, "preview": content.preview or ""}
        else:
            message["parts"] = _outline(facts)
        time = to_micros(event.happened_at)
        known = Item(facts.message_id, time, message, event.version, event.run_id)
        known.is_redacted = content is None
        items.append(known)
    return items


def _outline(facts: e.MessageAppended) -> list[Json]:
    """What is left of a redacted message's parts."""
    calls = [
        {"type": "tool_call", "call_id": it.id, "name": it.tool, "arguments": ""}
        for it in facts.calls
    ]
    return calls + [{"type": "tool_result", "call_id": it.id, "text": ""} for it in facts.results]


def _visible(newest_first: Iterable[Event], down_to: int = 1) -> Iterator[Event]:
    hidden_from = 2**63
    for event in newest_first:
        if event.version < down_to:
            return
        if isinstance(event.facts, e.MessagesSuperseded):
            hidden_from = min(hidden_from, event.facts.first)
        elif event.version < hidden_from or not isinstance(event.facts, e.MessageAppended):
            yield event


def _runs_beside_file(log: Log, session: Session, since: int) -> list[StoredRun]:
    """The runs from `since` on, each of which belongs to the turn in which it started.

    A file's messages say nothing about that: they go into whichever run happens to be open.
    """
    events = []
    for event in log.backwards(session.id, session.version, _RUN_TYPES):
        events.append(event)
        is_start = isinstance(event.facts, e.RunStarted) and not event.facts.late
        if is_start and to_micros(event.happened_at) < since:
            break
    runs = _runs(session, events[::-1])
    for run in runs:
        # A turn's span starts just before its prompt. The anchor goes a moment before `worked`.
        half = SAME_MOMENT if run.ended is None else (run.ended - run.started) // 2
        run.worked = run.started + min(half, SAME_MOMENT) + SAME_MOMENT
    return runs


def _runs(session: Session, events: Sequence[Event]) -> list[StoredRun]:
    """The runs that these events belong to. A run may have begun or ended before the first."""
    runs: dict[str, StoredRun] = {}
    work: dict[str, list[int]] = defaultdict(list)
    latest = None
    for event in (it for it in events if it.run_id):
        facts, time, run_id = event.facts, to_micros(event.happened_at), event.run_id or ""
        run = runs.setdefault(run_id, StoredRun(run_id, time))
        if isinstance(facts, e.RunEnded):
            run.ended, run.has_failed = time, facts.outcome == "failed"
            latest = latest if facts.late else run
        elif not (isinstance(facts, e.MessageAppended) and facts.is_telemetry):
            run.started = min(run.started, time)
            work[run_id] += [time] * (not isinstance(facts, e.RunStarted))
    if session.run_id:
        time = to_micros(session.updated_at)
        latest = runs.setdefault(session.run_id, StoredRun(session.run_id, time))
        latest.is_open = True
    for run in runs.values():
        times = (it for it in work[run.id] if run.ended is None or it <= run.ended)
        run.worked, run.is_latest = max(times, default=0), run is latest
    return list(runs.values())
