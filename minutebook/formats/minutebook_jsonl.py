"""Writes and reads Minutebook's own `jsonl` export.

Each line is a message as the API gives it, so a reader that knows nothing more can use the file.
What else an import needs is in further fields: the first line describes the `session` and its
`runs`, and a message may have the `responses` that it cost, its `visibility`, the
`context_messages` that only the model saw after it, and what its tool calls were `counted_as`.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import get_args

from pydantic import TypeAdapter, ValidationError

from minutebook.api.options import NewSession
from minutebook.api.sessions import Message, SessionRow
from minutebook.domain import errors, limits
from minutebook.domain.entries import Outcome
from minutebook.domain.messages import MessageRole, Part
from minutebook.formats import base as f
from minutebook.formats.documents import Conversation, Derived, DocumentFormat, Exported
from minutebook.formats.exported_session import ExportedSession, hint_in, hints_for, usage_entry
from minutebook.formats.lines import Json
from minutebook.formats.prompts import user_message

_PART: TypeAdapter[Part] = TypeAdapter(Part)
_MESSAGE_FIELDS = {"id", "role", "parts", "session_id", "version", "position"}
_SESSION_FIELDS = {
    *("id", "version", "title_source", "parent_id", "relation", "spawn_call_id", "project"),
    *("harness", "harness_session_id", "provider", "model", "reasoning_effort", "created_at"),
    *("labels", "meta"),
}


def lines(
    session: ExportedSession, messages: Iterable[Message], context_messages: Sequence[Message] = ()
) -> Iterator[Json]:
    """Yields the export's lines. `context_messages` are those that only the model saw, in order."""
    waiting = [*reversed(context_messages)]
    line: Json | None = None
    for message in messages:
        while line and waiting and waiting[-1].position < message.position:
            line.setdefault("context_messages", []).append(waiting.pop().model_dump(mode="json"))
        if line:
            yield line
        opening: Json = {} if line else {"session": _description(session.row)}
        if opening and session.runs:
            opening["runs"] = sorted(session.runs.values(), key=lambda it: it["started_at"])
        line = message.model_dump(mode="json") | opening
        if responses := session.responses_of(message):
            line["responses"] = [it.written() for it in responses]
        if calls := session.calls_of(message):
            line["counted_as"] = calls
        if message.session_id == session.row.id and message.version in session.visibility:
            line["visibility"] = session.visibility[message.version]
    if line:
        for message in reversed(waiting):
            line.setdefault("context_messages", []).append(message.model_dump(mode="json"))
        yield line


def _description(row: SessionRow) -> Json:
    # A title that is made from the first prompt must go when that prompt is redacted.
    fields = _SESSION_FIELDS if row.title_source == "prompt" else _SESSION_FIELDS | {"title"}
    return row.model_dump(mode="json", include=fields, exclude_none=True)


class MinutebookJsonl(DocumentFormat):
    harness = "minutebook"

    @staticmethod
    def recognises(document: Json) -> bool:
        return document.keys() >= _MESSAGE_FIELDS

    @staticmethod
    def identity(record: Json) -> object:
        return [record.get("session_id"), record.get("version")]

    @classmethod
    def split(cls, documents: list[Json]) -> dict[str, list[Json]]:
        """Exports can be joined into one file. A fork's begins with its ancestors' messages."""
        exports: list[list[Json]] = []
        for line in filter(cls.recognises, documents):
            last = exports[-1][-1] if exports else None
            is_next = (
                last and line["session_id"] != last["session_id"] and not last.get("inherited")
            )
            if not last or "session" in line or (is_next and "session" not in exports[-1][0]):
                exports.append([])
            exports[-1].append(line)
        return {_origin(export).session_id: export for export in exports}

    @classmethod
    def exported_from(cls, documents: list[Json]) -> Exported | None:
        return _origin([*filter(cls.recognises, documents)])

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        # If the file has several exports of the session, `split` gives the last.
        export = next(iter(cls.split(documents).values()))
        about = f.fields(export[0].get("session"))
        problems = [
            f"message {number} has an unknown role; it is read as system"
            for number, line in enumerate(export, start=1)
            if line["role"] not in get_args(MessageRole)
        ]
        session = _session(about, _origin(export).session_id)
        return Conversation(session, _entries(export, about), problems)


def _origin(export: list[Json]) -> Exported:
    about = f.fields(export[0].get("session")) if export else {}
    last = export[-1] if export else {}
    if not (session_id := f.identifier(about.get("id") or last.get("session_id"))):
        raise errors.InvalidArgument("The exported messages do not say which session they are of.")
    own = (f.count(it["version"]) or 0 for it in export if it["session_id"] == session_id)
    return Exported(session_id, max(own, default=0))


def _session(about: Json, session_id: str) -> NewSession:
    labels = [*f.fields(about.get("labels")).items()][: limits.LABELS.value]
    parent_id = (
        f.identifier(about.get("parent_id")) if about.get("relation") == "subagent" else None
    )
    return {
        "key": f"minutebook:{session_id}",
        "parent_key": f"minutebook:{parent_id}" if parent_id not in (None, session_id) else None,
        "spawn_call_id": f.name(about.get("spawn_call_id")),
        "project": f.text(about.get("project")),
        "harness": f.identifier(about.get("harness")) or MinutebookJsonl.harness,
        "harness_session_id": f.text(about.get("harness_session_id")) or session_id,
        "provider": f.identifier(about.get("provider")),
        "model": f.name(about.get("model")),
        "reasoning_effort": f.identifier(about.get("reasoning_effort")),
        "labels": {key: f.text(value) for key, value in labels if key},
        "meta": f.text(about.get("meta")),
        "occurred_at": f.instant(about.get("created_at")),
    }


def _entries(export: list[Json], about: Json) -> Iterator[Derived]:
    # An export of the context view is not in the order of its tree, and has only one branch.
    has_branches = any(line.get("abandoned") for line in export)
    ids = {""}
    tip = first_kept = ""
    runs = _Runs(f.objects(export[0].get("runs")))
    for number, line in enumerate(export, start=1):
        yield from runs.move_to(f.text(line.get("run_id")))
        hidden = [it | {"visibility": "context"} for it in f.objects(line.get("context_messages"))]
        for message in (line, *hidden):
            entry = _message(message, f.name(message.get("id")) or f"message-{number}-{len(ids)}")
            if has_branches and (parent_id := f.name(message.get("parent_id"))) in ids:
                entry["parent_id"] = parent_id
            if entry["type"] == "compaction" and not message.get("compacted"):
                entry["keep_from"] = first_kept
            ids.add(entry["id"])
            if not message.get("abandoned"):
                tip = entry["id"]
                first_kept = first_kept or ("" if message.get("compacted") else tip)
            yield Derived(entry, [line])
            for response in f.objects(message.get("responses")):
                yield Derived(usage_entry(response, entry["id"]), [line])
    yield from runs.rest()
    if title := f.text(about.get("title")):
        yield Derived(f.title(title, generated=about.get("title_source") != "user"))
    yield Derived({"type": "rewind", "to": tip})


class _Runs:
    """Starts and ends an export's runs in their order, around the messages that name them."""

    def __init__(self, runs: list[Json]) -> None:
        self._waiting = OrderedDict((f.text(run.get("id")) or "?", run) for run in runs)
        self._current: Json = {}

    def move_to(self, run_id: str) -> Iterator[Derived]:
        while run_id in self._waiting:
            yield from self._start_next()
        if run_id != self._current.get("id"):
            yield from self._end()

    def rest(self) -> Iterator[Derived]:
        while self._waiting:
            yield from self._start_next()
        yield from self._end()

    def _start_next(self) -> Iterator[Derived]:
        yield from self._end()
        run = self._current = self._waiting.popitem(last=False)[1]
        start = {
            "type": "run_start",
            "provider": f.identifier(run.get("provider")),
            "model": f.name(run.get("model")),
            "reasoning_effort": f.identifier(run.get("reasoning_effort")),
            "occurred_at": f.instant(run.get("started_at")),
        }
        record_id = f.name(run.get("record_id") or run.get("id"))
        source = {"record_id": record_id, "counted_as": [hint_in(run.get("counted_as"))]}
        yield Derived(start | {"source": source})

    def _end(self) -> Iterator[Derived]:
        run, self._current = self._current, {}
        if run.get("outcome") in get_args(Outcome):
            end = {
                "type": "run_end",
                "outcome": run["outcome"],
                "stop_reason": f.identifier(run.get("stop_reason")),
                "error": f.text(run.get("error"))[: limits.CHUNK_CHARS.value],
                "occurred_at": f.instant(run.get("ended_at")),
            }
            yield Derived(end | {"source": {"record_id": f"end of {f.name(run.get('id'))}"}})


def _message(line: Json, message_id: str) -> Json:
    parts = list(map(_part, f.objects(line.get("parts"))))
    entry: Json = {
        "id": message_id,
        "parts": parts,
        "occurred_at": f.instant(line.get("occurred_at")),
        "inherited": line.get("inherited") is True,
        "visibility": f.text(line.get("visibility")) or "everywhere",
    }
    if line.get("summary"):
        return entry | {"type": "compaction"}
    role = line.get("role") if line.get("role") in get_args(MessageRole) else "system"
    injected = line.get("injected") is True
    return entry | {
        **(user_message(parts, injected=injected) if role == "user" else {}),
        "type": "message",
        "source": {"counted_as": hints_for(parts, line.get("counted_as"))},
        "role": role,
        "injected": injected,
        "untrusted": line.get("untrusted") is True,
        "model": f.name(line.get("model")),
        "stop_reason": f.identifier(line.get("stop_reason")),
    }


def _part(given: Json) -> Json:
    """Ignores fields that a later release may add, and `blob`, since an export has whole bodies."""
    try:
        part = _PART.validate_python(given | {"blob": None}, extra="ignore")
        return part.model_dump(exclude={"blob"})
    except (ValidationError, errors.LimitExceeded):
        return f.opaque_part(given)
