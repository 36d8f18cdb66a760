"""How a reply carries the names of the people whose ids it holds.

A row that has an `owner` also declares `owner_name: OwnerName = None`, and its handler leaves that
field alone. The dispatcher fills in every such field of a reply, with one lookup, as far as the
caller's role allows. Names are never stored in a read model, so an erasure has no copy to find.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, NamedTuple, TypeVar, cast

from minutebook.domain.values import Model, models_in

T = TypeVar("T")


@dataclass(frozen=True)
class NameOf:
    """Marks a field as the name of the principal whose id is in `field`, in the same row.

    If that field is a list of ids, this is a list of names, with the id for each unknown name.
    """

    field: str


OwnerName = Annotated[str | None, NameOf("owner")]
ActorName = Annotated[str | None, NameOf("actor")]


class _Plan(NamedTuple):
    sources: dict[str, str]
    """Maps each field for a name to the field with the id."""
    nested: list[str]
    """The fields whose models have names, at any depth."""


def has_names(kind: type[Model]) -> bool:
    return any(_plan(kind))


def ids_in(value: object) -> Iterator[str]:
    """Yields the ids that need a name in a model, or in a list of models."""
    if isinstance(value, list):
        for item in value:
            yield from ids_in(item)
    elif isinstance(value, Model):
        plan, fields = _plan(type(value)), value.__dict__
        for source in plan.sources.values():
            if ids := fields[source]:
                yield from [ids] if isinstance(ids, str) else ids
        for field in plan.nested:
            yield from ids_in(fields[field])


def with_names(value: T, names: Mapping[str, str]) -> T:
    """Returns a copy of a model, or of a list of models, with its names filled in."""
    if isinstance(value, list):
        return cast("T", [with_names(item, names) for item in value])
    if not isinstance(value, Model):
        return value
    plan, fields = _plan(type(value)), value.__dict__
    changes: dict[str, Any] = {field: with_names(fields[field], names) for field in plan.nested}
    for field, source in plan.sources.items():
        ids = fields[source]
        is_list = isinstance(ids, list)
        changes[field] = [names.get(it, it) for it in ids] if is_list else names.get(ids)
    return value.changed(changes)


@cache
def _plan(kind: type[Model]) -> _Plan:
    nested = [
        name
        for name, field in kind.model_fields.items()
        if any(map(_sources, _models_within(field.annotation, set())))
    ]
    return _Plan(_sources(kind), nested)


def _sources(kind: type[Model]) -> dict[str, str]:
    return {
        name: mark.field
        for name, field in kind.model_fields.items()
        for mark in field.metadata
        if isinstance(mark, NameOf)
    }


def _models_within(annotation: Any, seen: set[type[Model]]) -> set[type[Model]]:
    for kind in models_in(annotation):
        if kind not in seen:
            seen.add(kind)
            for field in kind.model_fields.values():
                _models_within(field.annotation, seen)
    return seen
