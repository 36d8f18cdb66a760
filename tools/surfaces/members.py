"""Lists the fields of a record class, and the attributes of any other class."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, get_type_hints

from pydantic import BaseModel

from minutebook.domain.values import Model
from tools.surfaces.annotations import is_ours

_PROTOCOLS = re.compile(r"__(a?(enter|exit|iter|next)|call|len|getitem)__")
_INTERNAL = ("_", "model_config", "test_")
_ASSIGNED = re.compile(r"\bself\.([a-z]\w*)(?:: [^=\n]+)? = ")


class Field(NamedTuple):
    name: str
    annotation: Any
    required: bool
    default: object = None
    position: int | None = None


def fields(cls: Any) -> list[Field] | None:
    """The fields of a model, dataclass, named tuple or TypedDict. None for other classes."""
    if issubclass(cls, BaseModel):
        declared = cls.model_fields.items()
        return [Field(name, it.annotation, it.is_required(), it.default) for name, it in declared]
    if hasattr(cls, "__required_keys__"):
        hints = get_type_hints(cls).items()
        return [Field(name, it, name in cls.__required_keys__) for name, it in hints]
    if dataclasses.is_dataclass(cls) or hasattr(cls, "_fields"):
        return [
            Field(it.name, it.annotation, it.default is it.empty, it.default, position(n, it))
            for n, it in enumerate(inspect.signature(cls).parameters.values(), start=1)
            if not it.name.startswith("_")
        ]
    return None


def position(number: int, parameter: inspect.Parameter) -> int | None:
    return number if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD else None


def attributes(cls: type) -> Iterator[tuple[str, Any]]:
    """The public attributes of the class, and those of its bases that Minutebook defines."""
    for base in (it for it in reversed(cls.__mro__) if is_ours(it) and it is not Model):
        names = list(inspect.get_annotations(base))
        with suppress(KeyError, OSError, TypeError):  # A generated constructor has no source.
            names += _ASSIGNED.findall(inspect.getsource(vars(base)["__init__"]))
        for name, member in (dict.fromkeys(names) | dict(vars(base))).items():
            if _PROTOCOLS.fullmatch(name) or not name.startswith(_INTERNAL):
                yield name, member
