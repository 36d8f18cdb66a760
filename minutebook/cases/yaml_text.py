"""Reads and writes the plain part of YAML that a case uses.

PyYAML parses the syntax, but its loaders are not used. They read `no` as false, `2026-03-01` as a
date and `010` as 8, and let a repeated key replace the first. Here an unquoted value is text unless
it is spelled exactly as JSON spells a number, a boolean or null.
"""

import json
import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml
from yaml.emitter import ScalarAnalysis

from minutebook.domain import limits

KeyPath = tuple[str | int, ...]

_MOST_DEPTH = limits.NESTING.value + 8
"""A tool's arguments may be as deep as the limit, and they lie a few levels into the file."""
_LOCATED_DEPTH = 6
_BINARY = "tag:yaml.org,2002:binary"
_JSON_SCALAR = re.compile(r"true|false|null|-?[0-9][0-9.e+-]{0,40}")
_NEEDS_ESCAPES = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\U0010ffff]")
_LINE_CHARS = 100


class BadYaml(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class Document:
    """A parsed file. Raises `BadYaml`."""

    def __init__(self, data: bytes) -> None:
        self.value: Any = None
        self._lines: dict[KeyPath, int] = {}
        self._events: Iterator[Any] = yaml.parse(data, yaml.CSafeLoader)
        try:
            self._read_stream()
        except yaml.MarkedYAMLError as error:
            mark, begun = error.problem_mark, error.context_mark
            context = f" {error.context}, which begins on line {begun.line + 1}" if begun else ""
            problem = f"this is not valid YAML: {error.problem}{context}"
            if "cannot start any token" in problem:
                problem = "YAML allows no tab here, and no unquoted text that begins with ` @ or %"
            raise BadYaml(mark.line + 1 if mark else None, problem) from None
        except yaml.reader.ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            raise BadYaml(line, f"this is not UTF-8 text ({error.reason})") from None

    def line_of(self, path: KeyPath) -> int | None:
        """The line of a key or an item, or else of the nearest one that encloses it."""
        enclosing = (self._lines.get(path[:size]) for size in range(len(path), 0, -1))
        return next(filter(None, enclosing), None)

    def _read_stream(self) -> None:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                earlier, self.value = self.value, self._read(next(self._events), ())
                if earlier is not None and self.value is not None:
                    raise BadYaml(_line(event), "a second document begins; a file holds one case")
                self.value = self.value if earlier is None else earlier

    def _read(self, event: Any, path: KeyPath) -> Any:
        if isinstance(event, yaml.AliasEvent):
            raise BadYaml(
                _line(event), "aliases are not supported; quote a text that begins with *"
            )
        if event.anchor or event.tag not in (None, _BINARY):
            raise BadYaml(
                _line(event),
                "anchors and tags are not supported; quote a text that begins with & or !",
            )
        if isinstance(event, yaml.ScalarEvent):
            if path and not (event.value or event.style or event.tag):
                what = path[-1] if isinstance(path[-1], str) else "this item"
                raise BadYaml(_line(event), f"{what} has no value; give one, or remove it")
            return _scalar(event)
        if len(path) > _MOST_DEPTH:
            raise BadYaml(_line(event), f"it is nested more than {_MOST_DEPTH} levels deep")
        is_mapping = isinstance(event, yaml.MappingStartEvent)
        found: dict[str | int, Any] = {}
        while not isinstance(item := next(self._events), yaml.CollectionEndEvent):
            if is_mapping and not isinstance(item, yaml.ScalarEvent):
                raise BadYaml(_line(item), "a key must be a text; quote a text that begins with {")
            key = item.value if is_mapping else len(found)
            if key in found:
                raise BadYaml(_line(item), f"the key {key} is given twice")
            if len(path) < _LOCATED_DEPTH:
                self._lines[*path, key] = _line(item)
            found[key] = self._read(next(self._events) if is_mapping else item, (*path, key))
        return found if is_mapping else list(found.values())


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: Any) -> Any:
    text = event.value
    if event.tag:
        try:
            return b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise BadYaml(_line(event), "the binary data is not valid Base64") from None
    if event.style:
        return text
    if _JSON_SCALAR.fullmatch(text):
        with suppress(ValueError):
            if json.dumps(value := json.loads(text)) == text:  # `1.10` may be a version.
                return value
    return text or None


class _Dumper(yaml.SafeDumper):
    """Indents lists, and writes a text of several lines as a block that a diff can follow."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def analyze_scalar(self, scalar: str) -> ScalarAnalysis:
        # PyYAML would refuse a block for any tab or trailing space, and source code has both.
        if _fits_a_block(scalar):
            return ScalarAnalysis(scalar, False, True, False, False, False, True, True)
        analysis: ScalarAnalysis = super().analyze_scalar(scalar)
        return analysis


def _fits_a_block(text: str) -> bool:
    first = text.lstrip(" \n")[:1]  # A parser takes a tab there for indentation.
    return "\n" in text and first not in ("", "\t") and not _NEEDS_ESCAPES.search(text)


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    is_escaped = "\n" in text or _NEEDS_ESCAPES.search(text)
    style = "|" if _fits_a_block(text) else '"' if is_escaped else None
    if not style and _JSON_SCALAR.fullmatch(text):
        style = "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def dumps(value: dict[str, Any]) -> str:
    text: str = yaml.dump(
        value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_LINE_CHARS
    )
    return text
