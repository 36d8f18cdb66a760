"""What an export needs to know about a session besides its messages, read from its events."""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import repeat
from typing import NamedTuple, get_args

from minutebook.api.events import EventRecord
from minutebook.api.sessions import Message, SessionRow
from minutebook.domain.counting import export_hints
from minutebook.domain.counting.identities import counted_parts
from minutebook.domain.entries import Covers
from minutebook.domain.messages import Usage
from minutebook.domain.session import events as e
from minutebook.domain.session import reparse
from minutebook.formats import base as f
from minutebook.formats.lines import Json

_USAGE_TYPES = (e.UsageRecorded.type, e.UsageCorrected.type)
_RUN_TYPES = (e.RunStarted.type, e.RunEnded.type)
EVENT_TYPES = (
    *_USAGE_TYPES,
    *_RUN_TYPES,
    *(it.type for it in (e.MessageAppended, e.MessageCorrected, e.OutputStarted, e.Compacted)),
    *(reparse.MessageRevised.type, reparse.CompactionRevised.type),
    *(reparse.SessionReparsed.type, e.MessagesSuperseded.type),
)
"""The events that `ExportedSession` needs."""


class Response(NamedTuple):
    """The usage of one provider response, after any corrections."""

    id: str
    """The id that its importer gave it, or else one that is made from its first event."""
    usage: Usage
    model: str
    occurred_at: datetime
    inherited: bool
    counted_as: Json
    covers: str

    def written(self) -> Json:
        usage = self.usage.model_dump(exclude_none=True)
        return self._asdict() | {"usage": usage, "occurred_at": self.occurred_at.isoformat()}


def usage_entry(written: Json, message_id: str) -> Json:
    """Turns the result of `Response.written` back into an entry."""
    return {
        "type": "usage",
        "usage": f.usage(f.fields(written.get("usage")), **{it: it for it in Usage.model_fields}),
        "response_id": f.name(written.get("id")),
        "source": {"counted_as": [hint_in(written.get("counted_as"))]},
        "message_id": message_id,
        "model": f.name(written.get("model")),
        "inherited": written.get("inherited") is True,
        "covers": written["covers"] if written.get("covers") in get_args(Covers) else "request",
        "occurred_at": f.instant(written.get("occurred_at")),
    }


def hint_in(written: object) -> Json:
    """Reads a `CountedAs` that an export wrote. A damaged field is left out."""
    given = f.fields(written)
    return {
        "key": f.name(given.get("key")),
        "by_telemetry": given.get("by_telemetry") is True,
        "session_id": f.identifier(given.get("session_id")),
        "version": f.count(given.get("version")) or 0,
        "recorded_at": f.instant(given.get("recorded_at")),
        "occurred_at": f.instant(given.get("occurred_at")),
    }


def hints_for(parts: Iterable[Json], written: object) -> list[Json]:
    """Reads the result of `ExportedSession.calls_of` for a message with these parts."""
    return [hint_in(f.fields(written).get(name)) for name in names_of_counted(parts)]


def names_of_counted(parts: Iterable[Json]) -> list[str]:
    """Names each tool call and each failed result."""
    counted = (it for it in parts if it.get("type") == "tool_call" or it.get("failed"))
    return [f"{it.get('type')} {it.get('call_id')}" for it in counted]


class ExportedSession:
    """A session at `row.version`."""

    def __init__(self, row: SessionRow, events: Iterable[EventRecord]) -> None:
        self.row = row
        self.visibility: dict[int, str] = {}
        """By version, the messages that the model did not see, or that only the model saw."""
        self.runs: dict[str, Json] = {}
        """Each run as an export writes it, by its id."""
        self._shown: dict[int, str] = {}
        """The ids of the transcript's messages, by version."""
        self._calls: dict[int, dict[str, Json]] = {}
        """By version, how each of a message's calls and failed results was counted."""
        self._reported: dict[str, tuple[int, str, Response]] = {}
        """Each response, with the version and the message id of its first report."""
        for event in (it for it in events if it.version <= row.version):
            if event.type in _USAGE_TYPES:
                self._note_usage(event)
            elif event.type in _RUN_TYPES:
                self._note_run(event)
            else:
                self._note_messages(event)
        self._responses: dict[int, list[Response]] = {}
        shown, version_of = [*self._shown], {id_: at for at, id_ in self._shown.items()}
        for reported_at, message_id, response in self._reported.values():
            # Usage that names no shown message goes with the one before it, or else the first.
            before = shown[max(bisect_right(shown, reported_at) - 1, 0)] if shown else 0
            self._responses.setdefault(version_of.get(message_id, before), []).append(response)

    def responses_of(self, message: Message) -> list[Response]:
        """A message that a fork inherits has none, since its usage belongs to the ancestor."""
        is_own = message.session_id == self.row.id
        return self._responses.get(message.version, []) if is_own else []

    def calls_of(self, message: Message) -> dict[str, Json]:
        """What an import needs in order not to count the message's calls and results again."""
        known = self._calls.get(message.version, {}) if message.session_id == self.row.id else {}
        names = (f"{part.type} {part.call_id}" for _, part in counted_parts(message.parts))
        return {name: known[name] for name in names if name in known}

    def responses(self) -> Iterator[Response]:
        return (response for some in self._responses.values() for response in some)

    def _note_messages(self, event: EventRecord) -> None:
        facts, gone = event.facts, event.facts.get("replaced", ())
        if names := names_of_counted(f.objects((event.content or {}).get("parts"))):
            is_in_place = event.type == e.MessageCorrected.type and not facts.get("moved")
            calls = self._calls[facts["replaces"] if is_in_place else event.version] = {}
            for number, (name, hint) in enumerate(zip(names, _hints(event), strict=False)):
                calls.setdefault(name, {"key": f"{self.row.id}@{event.version}.{number}"} | hint)
        if event.type == e.MessagesSuperseded.type:
            gone = range(facts["first"], event.version)
        elif event.type == e.MessageCorrected.type:
            if not facts.get("moved"):
                return
            gone = [facts["replaces"]]
        for version in gone:
            self._shown.pop(version, None)
        if (visibility := facts.get("visibility", "everywhere")) != "everywhere":
            self.visibility[event.version] = visibility
        if "message_id" in facts and visibility != "context":
            self._shown[event.version] = facts["message_id"]

    def _note_usage(self, event: EventRecord) -> None:
        facts = event.facts
        name = facts.get("response") or f"@{event.version}"
        is_copy = bool(facts.get("inherited") and not facts.get("counted_elsewhere"))
        now = Response(
            id=_spelled(event, f"#{name}") or f"{self.row.id}@{event.version}",
            usage=Usage.model_validate(facts.get("reported") or facts["usage"]),
            model=_model(event),
            occurred_at=event.occurred_at,
            inherited=is_copy,
            counted_as=next(_hints(event)),
            covers=facts.get("covers", "request"),
        )
        at, message_id, first = self._reported.get(
            name, (event.version, facts.get("message_id", ""), now)
        )
        latest = first._replace(
            usage=now.usage,
            model=now.model or first.model,
            inherited=(first.inherited and is_copy) or bool(facts.get("withdrawn")),
        )
        self._reported[name] = at, message_id, latest

    def _note_run(self, event: EventRecord) -> None:
        facts, time = event.facts, event.occurred_at.isoformat()
        run = self.runs.setdefault(facts["run_id"], {"id": facts["run_id"], "started_at": time})
        if event.type == e.RunStarted.type:
            record = f.fields(facts.get("source")).get("record")
            more = {name: facts.get(name) for name in ("provider", "reasoning_effort")}
            more |= {"model": _model(event), "record_id": _spelled(event, f"#{record}")}
            more["counted_as"] = next(_hints(event))
        else:
            more = {name: facts.get(name) for name in ("outcome", "stop_reason")}
            more |= {"ended_at": time, "error": (event.content or {}).get("text")}
        run |= {name: value for name, value in more.items() if value}


def _hints(event: EventRecord) -> Iterator[Json]:
    """Yields a `CountedAs` for each thing that the event counts, and then any number more."""
    own: Json = {"session_id": event.stream_id, "version": event.version}
    own |= {name: getattr(event, name).isoformat() for name in ("recorded_at", "occurred_at")}
    if f.fields(event.facts.get("source")).get("id") == e.TELEMETRY:
        own["by_telemetry"] = True
    yield from (own | it for it in json.loads(_spelled(event, export_hints.NAME) or "[]"))
    yield from repeat(own)


def _model(event: EventRecord) -> str:
    model = f.text(event.facts.get("model"))
    return _spelled(event, model) or model


def _spelled(event: EventRecord, alias: str) -> str:
    return f.text(f.fields((event.content or {}).get("names")).get(alias))
