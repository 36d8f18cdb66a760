"""Turns models into protobuf messages, by the conventions of `minutebook.wire.protobuf`.

A published field's number and integer width must never change, so they are read from the last
compiled `proto/`. A new field takes the next free number, so nobody assigns numbers by hand.
"""

import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto
from pydantic import AwareDatetime

from minutebook.domain.values import Model, models_in
from tools.protos import docstrings

TIMESTAMP = "google.protobuf.Timestamp"
_SCALARS = {str: "string", bool: "bool", bytes: "bytes", float: "double"}
_LABELS = "// A map that can be absent.\nmessage Labels {\n  map<string, string> values = 1;\n}"
_OTHER_NAMES = {
    "SessionRow": "Session",
    "EventRecord": "Event",
    "ComponentRow": "Component",
    "SignedCheckpoint": "GetCheckpointResponse",
}
"""The models whose messages were published under another name."""
_UNIONS = {"BaseEntry": "Entry", "BasePart": "Part"}
"""The message of each tagged union, by the base class of its members."""


@dataclass
class Message:
    text: str = ""
    uses: set[str] = field(default_factory=set)


class Messages:
    def __init__(self, published: Mapping[str, DescriptorProto]) -> None:
        self.by_name: dict[str, Message] = {}
        self._published = published
        self._models: dict[str, type[Model]] = {}

    def add(self, name: str, model: type[Model], *, without: frozenset[str] = frozenset()) -> str:
        """Adds the message and all that it refers to, and returns its name."""
        if self._is_new(name, model):
            fields = [
                self._field(name, model, it) for it in model.model_fields if it not in without
            ]
            self._write(name, docstrings.of_model(model), fields, [])
        return name

    def _add_union(self, members: tuple[type[Model], ...]) -> str:
        base = next(it for it in members[0].__mro__ if it.__name__ in _UNIONS)
        if self._is_new(name := _UNIONS[base.__name__], base):
            shared = [self._field(name, base, it) for it in base.model_fields]
            without = frozenset({"type", *base.model_fields})
            choices = [
                (it.model_fields["type"].default, self.add(it.__name__, it, without=without), "")
                for it in members
            ]
            self.by_name[name].uses.update(kind for _, kind, _ in choices)
            self._write(name, docstrings.of_model(base), shared, choices)
        return name

    def _is_new(self, name: str, model: type[Model]) -> bool:
        if self._models.setdefault(name, model) is not model:
            raise TypeError(f"{model} and {self._models[name]} would both be the message {name}.")
        is_new = name not in self.by_name
        self.by_name.setdefault(name, Message())
        return is_new

    def _field(self, message: str, model: type[Model], name: str) -> tuple[str, str, str]:
        """The field's name, its type with any label, and its comment."""
        declared = model.model_fields[name]
        kinds = list(_alternatives(declared.annotation))
        label = "optional " * (NoneType in kinds)
        if get_origin(kinds[0]) is list:
            label, kinds = "repeated ", list(_alternatives(get_args(kinds[0])[0]))
        comment = " ".join([docstrings.of_field(model, name), _choices(kinds, declared.default)])
        kind = kinds[0]
        if members := models_in(declared.annotation):
            own = _OTHER_NAMES.get(members[0].__name__, members[0].__name__)
            nested = self._add_union(members) if members[1:] else self.add(own, members[0])
        elif kind in (datetime, AwareDatetime):
            nested = TIMESTAMP
        elif len({*kinds} & _SCALARS.keys()) > 1:
            return f"{name}_json", label + "string", comment
        elif get_origin(kind) is not dict:
            return name, label + self._scalar(message, name, kind), comment
        elif get_args(kind)[1] is Any:
            return f"{name}_json", label.replace("repeated ", "") + "string", comment
        elif not label:
            return name, "map<string, string>", comment
        else:
            self.by_name[nested := "Labels"] = Message(_LABELS)
        self.by_name[message].uses.add(nested)
        return name, label.replace("optional ", "") + nested, comment

    def _scalar(self, message: str, name: str, kind: Any) -> str:
        if get_origin(kind) is Literal:
            return "string"
        if kind is not int:
            return _SCALARS[kind]
        if published := self._published_fields(message).get(name):
            width = FieldDescriptorProto.Type.Name(published.type).removeprefix("TYPE_").lower()
            return width if "int" in width else "int64"
        return "int64"

    def _published_fields(self, message: str) -> dict[str, FieldDescriptorProto]:
        return {it.name: it for it in self._published.get(message, DescriptorProto()).field}

    def _write(
        self,
        name: str,
        doc: str,
        fields: list[tuple[str, str, str]],
        choices: list[tuple[str, str, str]],
    ) -> None:
        numbers = {it.name: it.number for it in self._published_fields(name).values()}
        for field_name, _, _ in (*fields, *choices):
            numbers.setdefault(field_name, max(numbers.values(), default=0) + 1)

        def lines(some: list[tuple[str, str, str]], indent: str) -> Iterator[str]:
            for field_name, kind, said in sorted(some, key=lambda it: numbers[it[0]]):
                yield comment(said, indent)
                yield f"{indent}{kind} {field_name} = {numbers[field_name]};\n"

        body = "".join(lines(fields, "  "))
        if choices:
            body += f"  oneof type {{\n{''.join(lines(choices, '    '))}  }}\n"
        braces = f"{{\n{body}}}" if body else "{}"
        self.by_name[name].text = f"{comment(doc)}message {name} {braces}"


def comment(text: str, indent: str = "") -> str:
    lead = f"{indent}// "
    words = " ".join(text.split())
    lines = textwrap.wrap(
        words, 100, initial_indent=lead, subsequent_indent=lead, break_on_hyphens=False
    )
    return "".join(f"{line}\n" for line in lines)


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for one in get_args(annotation):
            yield from _alternatives(one)
    else:
        yield annotation


def _choices(kinds: list[Any], default: object) -> str:
    values = [value for kind in kinds if get_origin(kind) is Literal for value in get_args(kind)]
    named = [f"`{value}`" + " (the default)" * (value == default) for value in values if value]
    return f"One of {', '.join(named)}." if named else ""
