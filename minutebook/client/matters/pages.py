"""Renders the pages of matters and bundles. They load and run nothing, and text stays text."""

import json
import re
from base64 import b64encode
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from minutebook.api.matter_files import Criteria, Totals
from minutebook.client.matters.records import Approval, SessionRecord, Shown, SideFile
from minutebook.domain.messages import MediaPart, Part

# Controls are invisible, and bidirectional marks can make a text read as something else.
_INVISIBLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# SVG is left out, because it is a document that can hold scripts and links.
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Pages:
    def __init__(self, criteria: Criteria, zone: tzinfo) -> None:
        environment = Environment(
            loader=PackageLoader("minutebook.client.matters"),
            autoescape=True,
            finalize=_visible,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.globals["criteria"] = criteria
        environment.filters |= {
            "time": lambda time: _in_zone(time, zone),
            "arguments": _arguments,
            "picture": _picture,
            "attachment": lambda part: _data_address("application/octet-stream", part),
        }
        self._index = environment.get_template("index.html")
        self._session: Any = environment.get_template("session.html").module
        self._bundle: Any = environment.get_template("bundle.html").module

    def session_head(self, session: SessionRecord) -> bytes:
        return str(self._session.head(session)).encode()

    def message(self, session: SessionRecord, shown: Shown) -> bytes:
        return str(self._session.message(session, *shown)).encode()

    def session_foot(self, session: SessionRecord, files: Sequence[SideFile]) -> bytes:
        return str(self._session.foot(session, files)).encode()

    def bundle_head(self, verdict: Sequence[str], sessions: Sequence[SessionRecord]) -> bytes:
        return str(self._bundle.head(verdict, sessions)).encode()

    def bundle_section(self, session: SessionRecord, usage: str) -> bytes:
        return str(self._bundle.section(session, usage)).encode()

    def bundle_approval(self, approval: Approval, outcome: str, withheld: str | None) -> bytes:
        return str(self._bundle.approval(approval, outcome, withheld)).encode()

    def bundle_file(self, part: Part) -> bytes:
        return str(self._bundle.file(part)).encode()

    def bundle_foot(self, remark: str) -> bytes:
        return str(self._bundle.foot(remark)).encode()

    def index(
        self, sessions: Sequence[SessionRecord], totals: Totals, exported_by: str, position: int
    ) -> Iterator[bytes]:
        about = {"totals": totals, "exported_by": exported_by, "position": position}
        return map(str.encode, self._index.generate(sessions=sessions, **about))


def _visible(value: object) -> object:
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return _INVISIBLE.sub(lambda it: f"[U+{ord(it[0]):04X}]", value.replace("\r\n", "\n"))


def _in_zone(time: datetime, zone: tzinfo) -> str:
    try:
        return time.astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")
    except (OverflowError, ValueError):
        return time.isoformat()


def _arguments(text: str) -> list[tuple[str, str]]:
    """A tool call's arguments by name, so that a command or a file's text reads as it was meant.

    Unless they are an object of plain values, they are shown exactly as the model wrote them.
    """
    try:
        pairs = json.loads(text, object_pairs_hook=tuple, parse_int=str, parse_float=str)
        if isinstance(pairs, tuple) and not any(isinstance(it, tuple | list) for _, it in pairs):
            shown = [(name, it if isinstance(it, str) else json.dumps(it)) for name, it in pairs]
            "".join(name + it for name, it in shown).encode()  # JSON can spell a lone surrogate.
            return shown
    except (ValueError, RecursionError):
        pass
    return [("", text)]


def _picture(part: MediaPart) -> str:
    is_picture = part.data and part.media_type in _PICTURES
    return _data_address(part.media_type, part) if is_picture else ""


def _data_address(media_type: str, part: MediaPart) -> str:
    return f"data:{media_type};base64,{b64encode(part.data).decode()}"
