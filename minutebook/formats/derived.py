"""Builds the entries that document formats have in common."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import unquote

from minutebook.domain import bounded_json
from minutebook.formats import base as f
from minutebook.formats.documents import Derived
from minutebook.formats.lines import Json

_WHOLE_CHARS = 2048


def message(
    message_id: str, role: str, parts: list[Json], records: Sequence[Json], **more: object
) -> Derived:
    entry = {"type": "message", "id": message_id, "role": role, "parts": parts, **more}
    return Derived(entry, records)


def spent(usage: Json, response_id: str, model: str, **more: object) -> Iterator[Derived]:
    """Yields a usage report, unless nothing was reported."""
    if usage:
        report = {"usage": usage, "response_id": response_id, "model": model}
        yield Derived({"type": "usage", **report, **more})


def unreported(responses: int, session_key: str, model: str = "") -> Iterator[Derived]:
    """Says how many of a session's responses have no complete usage, as the file now stands."""
    return spent({"unreported_responses": responses}, f"{session_key}:unreported", model)


def rewind(to: str) -> Derived:
    """Makes the next message follow the message `to`. If none comes, `to` stays the tip."""
    return Derived({"type": "rewind", "to": to})


def titled(text: object) -> Iterator[Derived]:
    if f.text(text).strip():
        yield Derived(f.title(text, generated=True))


def said(text: object, kind: str = "text") -> list[Json]:
    """One text or reasoning part, or none if the text is blank."""
    return [{"type": kind, "text": text}] if f.text(text).strip() else []


def so_far(text: object) -> str:
    """The part to show of a text that is still being written.

    A long text is shown in steps that double. Correcting it at every change would store an amount
    that grows with the square of its length.
    """
    whole = f.text(text)
    return whole if len(whole) <= _WHOLE_CHARS else whole[: 1 << (len(whole).bit_length() - 1)]


def embedded(value: object) -> Json:
    """Parses a JSON object that is kept as a string or as bytes. Anything else gives `{}`."""
    with suppress(ValueError):
        text = value.decode() if isinstance(value, bytes) else f.text(value)
        return f.fields(bounded_json.loads(text))
    return {}


def column_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else f.text(value)


def folder_of(uri: object) -> str:
    """The path in a URI, which VS Code writes either as text or as an object."""
    if isinstance(uri, dict):
        return f.text(uri.get("fsPath") or uri.get("path"))
    _, is_uri, rest = f.text(uri).partition("://")
    return unquote("/" + rest.partition("/")[2]) if is_uri else f.text(uri)
