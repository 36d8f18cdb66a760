"""Counts the elements of a protobuf message from its tags and lengths, without parsing it."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from minutebook.domain.errors import InvalidArgument
from minutebook.gateways.request_limits import bounds
from minutebook.gateways.request_limits.bounds import Bound
from minutebook.wire.protobuf import is_map

_VARINT, _LENGTH = 0, 2
_FIXED_BYTES = {1: 8, 3: 0, 4: 0, 5: 4}
"""The size of a value for each fixed-size wire type.

A group's start and end markers have no value, and the fields inside a group count as unknown.
"""
_CONTINUING_BYTES = bytes(range(128, 256))
_STRAYS = 0
"""The key under which unknown and duplicate fields are counted. No real field has number 0."""
_UNOPENED_BYTES = 32
"""A message this short, with no list anywhere in it, is counted as one element and skipped."""


class _Field(NamedTuple):
    bound: Bound | None
    """None unless the field is repeated."""
    most: int
    inner: "dict[int, _Field]"
    unopened_bytes: float
    holds_integers: bool = False
    """If so, one value on the wire may be a whole packed list."""


_FOREIGN: dict[Any, dict[int, _Field]] = {}


def count(data: bytes, descriptor: Any) -> Iterator[int]:
    """Yield the running count periodically and at the end. Raise at the first exceeded limit.

    Unknown and duplicate fields are counted too, because they also cost the parser memory.
    """
    return _count(data, descriptor, _fields(descriptor))


def count_foreign(data: bytes, descriptor: Any) -> Iterator[int]:
    """Like `count`, for a message of another API, whose lists are bounded only in total."""
    return _count(data, descriptor, _foreign_fields(descriptor))


def _count(data: bytes, descriptor: Any, fields: dict[int, _Field]) -> Iterator[int]:
    try:
        yield from _walk(data, fields)
    except LookupError:
        raise InvalidArgument(f"The bytes are not a {descriptor.name}.") from None


def _walk(data: bytes, fields: dict[int, _Field]) -> Iterator[int]:
    outer: list[tuple[int, dict[int, _Field], dict[int, Any]]] = []
    seen: dict[int, Any] = {}
    at, end, total, pause_at = 0, len(data), 0, bounds.STRIDE
    while True:
        while at >= end:
            if at > end:
                raise IndexError
            if not outer:
                bounds.TOTAL.check(total)
                yield total
                return
            end, fields, seen = outer.pop()
        # Nearly every field has a tag of one byte and a length of one or two.
        is_usual = (tag := data[at]) & 0x87 == _LENGTH
        if is_usual and (size := data[at + 1]) < 128:
            at += 2
        elif is_usual and data[at + 2] < 128:
            size, at = size & 127 | data[at + 2] << 7, at + 3
        else:
            tag, size, at = _header(data, at)
        field = fields.get(tag >> 3)
        if field and field.bound:
            added = _packed(data[at : at + size]) if field.holds_integers else 1
            total += added
            length = seen[tag >> 3] = seen.get(tag >> 3, 0) + added
            if length > field.most:
                field.bound.check(length)
        elif field and tag >> 3 not in seen:
            seen[tag >> 3] = {}
        else:
            total += bounds.STRAY_WEIGHT
            seen[_STRAYS] = seen.get(_STRAYS, 0) + 1
            bounds.FIELDS.check(seen[_STRAYS])
        if field and size > field.unopened_bytes and tag & 7 == _LENGTH:
            outer.append((end, fields, seen))
            # The parser merges a message that is given twice, so its lists go on growing.
            end, fields, seen = at + size, field.inner, {} if field.bound else seen[tag >> 3]
        else:
            at += size
        if total >= pause_at:
            bounds.TOTAL.check(total)
            pause_at += bounds.STRIDE
            yield total


def _packed(integers: bytes) -> int:
    """Counts the integers by their last bytes, which alone are below 128."""
    return max(len(integers.translate(None, _CONTINUING_BYTES)), 1)


def _header(data: bytes, at: int) -> tuple[int, int, int]:
    """Read a field's header. Return its tag, and the size and offset of its remaining bytes."""
    tag, at = _varint(data, at)
    if tag & 7 not in (_VARINT, _LENGTH):
        return tag, _FIXED_BYTES[tag & 7], at
    number, at = _varint(data, at)
    return tag, number if tag & 7 == _LENGTH else 0, at


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while (byte := data[at]) > 127:
        number, shift, at = number | (byte & 127) << shift, shift + 7, at + 1
        if shift > 63:
            raise IndexError
    return number | byte << shift, at + 1


def _foreign_fields(descriptor: Any) -> dict[int, _Field]:
    """The message may be recursive, so its table is listed before it is filled."""
    if descriptor not in _FOREIGN:
        found = _FOREIGN[descriptor] = {}
        for field in descriptor.fields:
            bound = bounds.TOTAL if field.is_repeated else None
            inner = _foreign_fields(field.message_type) if field.message_type else {}
            unopened = 0 if field.message_type else float("inf")
            found[field.number] = _Field(bound, bounds.TOTAL.most, inner, unopened)
    return _FOREIGN[descriptor]


@cache
def _fields(descriptor: Any) -> dict[int, _Field]:
    """Map field numbers to `_Field`s. Assumes that no request is recursive or lists floats."""
    found = {}
    for field in descriptor.fields:
        key = field.name, dict if is_map(field) else list
        bound = bounds.by_field().get(key, bounds.TOTAL) if field.is_repeated else None
        inner, unopened = {}, float("inf")
        if field.message_type:
            inner = _fields(field.message_type)
            has_lists = any(it.bound or not it.unopened_bytes for it in inner.values())
            unopened = 0 if has_lists else _UNOPENED_BYTES
        integers = field.type in (field.TYPE_INT64, field.TYPE_UINT64)
        found[field.number] = _Field(bound, bound.most if bound else 1, inner, unopened, integers)
    return found
