"""Template filters that format numbers, times, ids and tool calls."""

import json
import re
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from difflib import SequenceMatcher
from typing import Any

from markupsafe import Markup, escape

from minutebook.domain.messages import MediaPart
from minutebook.domain.values import headline, well_formed

PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The image types that are shown inline. SVG is left out, because it can contain scripts."""

_SHORT_ID = 8
_GIST_CHARS = 120
_COMPARED_WORDS = 1500
# Control characters and Unicode's default ignorables are invisible, and a bidirectional override
# can display a command in a different order from the one that runs.
_UNSEEN = re.compile(
    r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f"
    r"\u200b-\u200f\u2028-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb"
    r"\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_SEEN_LETTER = rf"(?!{_UNSEEN.pattern})[^\x00-\x7f]"
# Emoji and some scripts need a variation selector after a character, or a joiner between two.
_NEEDED = re.compile(
    rf"(?<={_SEEN_LETTER})[\ufe0e\ufe0f]|\ufe0f(?=\u20e3)"
    rf"|(?<={_SEEN_LETTER}|\ufe0f)[\u200c\u200d](?={_SEEN_LETTER})"
)


def visible(value: object) -> object:
    if value is None:
        return ""
    if not isinstance(value, str) or not _UNSEEN.search(value):
        return value
    return type(value)(_UNSEEN.sub(_named, value))


def _named(found: re.Match[str]) -> str:
    return found[0] if _NEEDED.match(found.string, found.start()) else f"⟨U+{ord(found[0]):04X}⟩"


def verbatim(text: str) -> Markup:
    """Escape a form value, so that `visible` leaves it alone and it is submitted unchanged."""
    return Markup(_UNSEEN.sub(lambda found: f"&#{ord(found[0])};", escape(text)))


def short(id_: str) -> str:
    return id_[:_SHORT_ID]


def when(instant: datetime | None, exact: bool = False) -> Markup:
    """Render a `<time>` element in UTC. The page's script converts it to the browser's zone."""
    if instant is None:
        return Markup()
    instant = instant.astimezone(UTC)
    shown = instant.strftime("%Y-%m-%d %H:%M" + ":%S" * exact)
    mark = Markup(" data-exact") if exact else ""
    return Markup('<time datetime="{}"{}>{} UTC</time>').format(instant.isoformat(), mark, shown)


def amount(number: float | None) -> str:
    """Format a number, abbreviated to about three digits from 10,000 up, as in `12.3k`."""
    if number is None:
        return "–"
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if number >= max(size * 0.9995, 10_000):
            return (
                f"{number / size:,.0f}{unit}"
                if number / size >= 100
                else f"{number / size:.3g}{unit}"
            )
    return f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def dollars(usd: float | None) -> str:
    return "–" if usd is None else f"${usd:,.2f}" if usd >= 0.1 or not usd else f"${usd:.4f}"


def words(name: str) -> str:
    return name.removeprefix("session.").replace("_", " ")


def as_json(value: object) -> str:
    return well_formed(json.dumps(value, indent=2, ensure_ascii=False, default=str))


def arguments(text: str) -> list[tuple[str, str]]:
    """Split a call's JSON arguments into (name, text) pairs. Anything else is one unnamed pair."""
    with suppress(ValueError, RecursionError):
        given = json.loads(text, object_pairs_hook=_without_repeats)
        if isinstance(given, dict):
            return [
                (well_formed(name), well_formed(it) if isinstance(it, str) else as_json(it))
                for name, it in given.items()
            ]
    return [("", text)] if text else []


def gist(text: str) -> str:
    return headline(" ".join(value for _, value in arguments(text)[:2]), _GIST_CHARS)


def picture(part: MediaPart) -> str:
    shown = part.media_type in PICTURES and part.data
    return f"data:{part.media_type};base64,{b64encode(part.data).decode()}" if shown else ""


def changes(text: str, other: str | None, tag: str) -> Markup:
    """Render `text`, wrapping in `tag` the words that differ from `other`."""
    ours, theirs = (re.findall(r"\w+|\s+|.", it or "") for it in (text, other))
    if other is None or max(len(ours), len(theirs)) > _COMPARED_WORDS:
        return Markup("{}").format(text)
    marked = Markup("<{0}>{{}}</{0}>").format(tag)
    return Markup().join(
        "".join(ours[a:b]) if change == "equal" else marked.format("".join(ours[a:b]))
        for change, a, b, _, _ in SequenceMatcher(None, ours, theirs).get_opcodes()
        if a < b
    )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Reject repeated keys, which would hide a value from the person who approves the call."""
    if len(given := dict(pairs)) < len(pairs):
        raise ValueError
    return given


FILTERS: dict[str, Callable[..., object]] = {
    it.__name__: it
    for it in (
        verbatim,
        short,
        when,
        amount,
        counted,
        dollars,
        words,
        as_json,
        arguments,
        gist,
        picture,
        changes,
        headline,
    )
}
