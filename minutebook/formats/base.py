"""The base class of transcript formats, and lenient helpers for reading a record's fields."""

import base64
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path, PurePath
from typing import Any, ClassVar, NamedTuple

import orjson

from minutebook.api.options import NewSession
from minutebook.domain import limits
from minutebook.domain.values import is_identifier
from minutebook.formats.lines import Json
from minutebook.formats.projects import project_name, remote_address

UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
OPENING_RECORDS = 200
"""`Format.describe` always gets this many of the file's first records, and its last records.

The records in between may be skipped.
"""
MISSING_PARENT = "this record's parent is missing, so it is placed after the previous message"
_PLAN_STATUSES = ("pending", "in_progress", "completed")
_NUMBER = re.compile(r"\s*[0-9]{1,13}(\.[0-9]{1,30})?\s*")
_MOST_TOKENS, _MOST_DOLLARS = 10**13, 10**9
_FREE_PROVIDERS = ("opencode", "ollama", "lmstudio", "llama.cpp")
"""Their cost of 0 is real: opencode's service has free models, and the others are local."""
_warnings: ContextVar[list[str]] = ContextVar("warnings")
Nearby = Callable[..., Iterator[Json]]
"""Yields the records of the files that match any of the given globs, from a transcript's folder."""


class Record(NamedTuple):
    """One parsed line. `id` is the same whenever the file is read, even after a rewrite."""

    data: Json
    id: str
    repeated: bool


class Mapped(NamedTuple):
    """An entry as a dict. `child` is set if it belongs to a subagent inside the file."""

    entry: Json
    child: NewSession | None = None


class Format(ABC):
    """Maps one file's records to entries, in order. Every read must give the same result."""

    harness: ClassVar[str]

    def __init__(self, session: NewSession, tip: str | None) -> None:
        self.session = session
        self.tip = tip
        """The id of the active branch's last message, or None if it is in another file."""
        self.warnings: list[str] = []
        self.nearby: Nearby | None = None
        """Reads other transcripts. It is None if the file is not read from its own folder."""

    @staticmethod
    @abstractmethod
    def recognises(record: Json) -> bool:
        """Whether the record is one that only this format writes."""

    @classmethod
    @abstractmethod
    def describe(cls, path: Path, records: Iterator[Json], fallback_id: str) -> NewSession:
        """Describes the file's session, reading only as many records as needed."""

    @abstractmethod
    def identity(self, record: Json) -> object:
        """The part of a record that stays the same when its harness rewrites the file."""

    @abstractmethod
    def read(self, record: Record) -> Iterable[Mapped]:
        """Maps a record to entries. A record with no entries is stored as an opaque event."""

    def node_id(self, record: Json) -> str:
        """The id by which other records name this one as their parent."""
        return ""

    def missing_parent(self, record: Json) -> str:
        """The `node_id` of the record's parent, if that has not been read yet.

        If the parent comes soon after in the file, it is read first.
        """
        return ""

    def echoes(self, record: Json) -> list[str]:
        """Returns the message texts that a record with no entries quotes.

        Redacting one of those messages must redact this record too.
        """
        return []

    def follow(self, entry: Json, message_id: str) -> Mapped:
        """Put a message at the tip of the active branch."""
        entry.update(id=message_id, parent_id=self.tip)
        self.tip = message_id
        return Mapped(entry)


class Transcript(NamedTuple):
    path: Path
    format: type[Format]
    session: NewSession
    head: str
    already_read: int = 0
    """The number of bytes at the start of the file that an earlier import has already read."""
    nearby: Nearby | None = None

    @property
    def key(self) -> str:
        return self.session.get("key") or ""


def stem(path: PurePath) -> str:
    return Path(path.name.removesuffix(".zst")).stem


def digest(value: object) -> str:
    """A hash of a JSON value that does not depend on spacing or key order."""
    try:
        canonical = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:  # A lone surrogate, or an integer past 64 bits.
        canonical = json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(canonical).hexdigest()[:24]


def text(value: object) -> str:
    return value if isinstance(value, str) else ""


def name(value: object) -> str:
    return text(value)[: limits.NAME_CHARS.value // 4]


def identifier(value: object) -> str | None:
    return value if isinstance(value, str) and is_identifier(value) else None


def fields(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def count(value: object) -> int | None:
    amount = _amount(value, _MOST_TOKENS)
    return None if amount is None else int(amount)


def _amount(value: object, limit: int) -> float | None:
    """A number from 0 up to the limit. Some proxies write one as a string."""
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value < limit else None


def instant(value: object) -> datetime | None:
    """Parses ISO text (UTC if it has no offset), or Unix seconds or milliseconds; else None."""
    try:
        if isinstance(value, int | float):
            return datetime.fromtimestamp(value / 1000 if value > 10**11 else value, UTC)
        moment = datetime.fromisoformat(text(value))
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError, OSError):
        return None


def json_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def placed(
    cwd: object, *, root: object = None, git_remote: object = None, **more: object
) -> NewSession:
    """A session's project and meta, from the folder that the agent worked in.

    Give the repository's `root` and `git_remote` if the transcript has them. The remote is kept
    without any credential. The other keywords become further fields of the meta.
    """
    about = {"cwd": cwd, "git_remote": remote_address(text(git_remote)), **more}
    meta = {key: name(value) for key, value in about.items() if text(value)}
    while len(json.dumps(meta)) > limits.META_BYTES.value:
        meta.popitem()  # The original record still has what is dropped.
    project = project_name(text(root) or text(cwd), text(git_remote))
    return {"project": name(project), "meta": json.dumps(meta) if meta else None}


def text_part(value: object) -> Json:
    return {"type": "text", "text": text(value)}


def opaque_part(block: Json) -> Json:
    return {"type": "opaque", "kind": name(block.get("type")), "text": json_text(block)}


def media_part(block: Json, media_type: object, encoded: object) -> Json:
    try:
        data = base64.b64decode(text(encoded), validate=True)
    except ValueError:
        data = b""
    return (
        {"type": "media", "media_type": name(media_type), "data": data}
        if data
        else opaque_part(block)
    )


def call_part(call_id: object, tool: object, arguments: object) -> Json:
    call = {"call_id": name(call_id), "name": name(tool)}
    return {
        "type": "tool_call",
        **call,
        "arguments": "" if arguments is None else json_text(arguments),
    }


def result_parts(
    call_id: object, parts: list[Json], *, failed: bool, tool: object = ""
) -> list[Json]:
    """Returns one tool result with all the text of `parts`, followed by their media parts."""
    said = "\n".join(part["text"] for part in parts if part["type"] != "media")
    result = {"type": "tool_result", "call_id": name(call_id), "name": name(tool), "text": said}
    media = [part | {"call_id": name(call_id)} for part in parts if part["type"] == "media"]
    return [result | {"failed": failed}, *media]


def plan(steps: object, text_field: str) -> Iterator[Json]:
    """Yields a plan entry, unless it is too large. The plan also stays in its tool call."""

    def step(item: Json) -> Json:
        status = item.get("status")
        return {
            "text": text(item.get(text_field)),
            "status": status if status in _PLAN_STATUSES else "pending",
        }

    entry = {"type": "plan", "steps": [step(item) for item in objects(steps)]}
    if len(json.dumps(entry)) <= limits.INLINE_BYTES.value:
        yield entry


def title(value: object, *, generated: bool) -> Json:
    return {
        "type": "title",
        "text": text(value)[: limits.TITLE_CHARS.value],
        "generated": generated,
    }


def usage(reported: Json, **names: str) -> dict[str, Any]:
    """Renames a format's token counts and cost, leaving out those that were not reported.

    Each keyword is Minutebook's name for an amount, and its value is the format's name for it. An
    amount that is not a valid number is left out too, and `usage_warnings` is told.
    """
    amounts = {}
    for ours, theirs in names.items():
        if (given := reported.get(theirs)) is None:
            continue
        amount = _amount(given, _MOST_DOLLARS) if ours == "cost_usd" else count(given)
        if amount is not None:
            amounts[ours] = amount
        else:
            _warnings.get([]).append(f"{theirs} is not a valid number, so it is not counted")
    return amounts


def without_unknown_cost(amounts: Json, provider: object) -> Json:
    """Drops a cost of 0, which opencode and pi write for a subscription or an unknown price."""
    is_unknown = amounts.get("cost_usd") == 0 and name(provider) not in _FREE_PROVIDERS
    return {it: n for it, n in amounts.items() if it != "cost_usd"} if is_unknown else amounts


@contextmanager
def usage_warnings() -> Iterator[list[str]]:
    """Collects a warning for each amount that `usage` cannot read, whichever format calls it."""
    token = _warnings.set([])
    try:
        yield _warnings.get()
    finally:
        _warnings.reset(token)
