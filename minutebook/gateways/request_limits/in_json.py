"""Counts the elements of a JSON request from its brackets and commas, without parsing it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from minutebook.domain import errors, limits
from minutebook.gateways.request_limits import bounds
from minutebook.gateways.request_limits.bounds import Bound

_FREE_FORM = "arguments"
"""The only field that takes arbitrary JSON. Keys inside it are not matched against limits."""
_RUN = 50
_FEW = 16
_FIRST_PIECE_BYTES, _LONGEST_PIECE_BYTES = 64, 64 * limits.KIB
_DEPTH_STEPS = bytes(((byte in b"[{") - (byte in b"]}")) % 256 for byte in range(256))

_STRING = rb'"[^"]*+"'
_SCALAR = rb'(?:%b|[^"\[\]{},:]*+)' % _STRING
_MEMBER = rb"\s*+%b\s*+:\s*+%b\s*+" % (_STRING, _SCALAR)
# A scalar, or an object of a few scalars. Skipping these inside the regex makes counting fast.
_SMALL = rb"(?:\{(?:%b(?:,%b){0,%d})?\s*+\}|%b)\s*+" % (_MEMBER, _MEMBER, _FEW - 1, _SCALAR)
_to_next_mark = re.compile(rb"\s*+(?:(%b)\s*+:\s*+)?%b([\[\]{},])" % (_STRING, _SMALL)).match
_over_a_run = re.compile(rb"(?:\s*+%b,){%d}" % (_SMALL, _RUN)).match


def count(data: bytes) -> Iterator[int]:
    """Yield the running count periodically and at the end. Raise at the first exceeded limit.

    Counting stops where `data` stops being valid JSON, since the parser will stop there too.
    """
    # Blank out escaped backslashes and quotes, so that every string ends at the next quote.
    data = data.replace(b"\\\\", b"//").replace(b'\\"', b"//")
    outer: list[tuple[Bound, int, bool]] = []
    bound, length, is_list = bounds.FIELDS, 0, False
    at = total = members = free_depth = piece_bytes = 0
    pause_at = bounds.STRIDE
    while at < len(data):
        if total + members >= pause_at:
            bounds.TOTAL.check(total)
            pause_at = total + members + bounds.STRIDE
            yield total + members
        if free_depth:
            at, free_depth, added = _free_form(data, at, at + piece_bytes, free_depth)
            total, piece_bytes = total + added, min(2 * piece_bytes, _LONGEST_PIECE_BYTES)
            continue
        if not (found := _to_next_mark(data, at)):
            break
        at, mark = found.end(), found[2]
        if mark in b"]}":
            if len(outer) <= 1:
                break
            bound, length, is_list = outer.pop()
            continue
        if mark != b",":
            if (name := _name(found[1])) == _FREE_FORM:
                total, free_depth, piece_bytes = total + 1, 1, _FIRST_PIECE_BYTES
                continue
            outer.append((bound, length, is_list))
            if len(outer) > limits.NESTING.value:
                raise errors.InvalidArgument("The body nests too deeply.")
            length, is_list = 0, mark == b"["
            bound = bounds.by_field().get((name, list if is_list else dict), bounds.FIELDS)
        added = 1
        if is_list and length % _RUN == 1:
            while added < bounds.STRIDE and (run := _over_a_run(data, at)):
                at, added = run.end(), added + _RUN
        bound.check(length := length + added)
        if is_list:
            total += added
        elif length > _FEW:
            total += bounds.STRAY_WEIGHT
        else:
            members += 1  # An object's first few members do not count towards the limit.
    bounds.TOTAL.check(total)
    yield total + members


def _free_form(data: bytes, at: int, end: int, depth: int) -> tuple[int, int, int]:
    """Scan free-form JSON until it closes or reaches about `end`. Return (offset, depth, count)."""
    pieces = data[at:end].split(b'"')
    if len(pieces) % 2 == 0:
        end = data.find(b'"', end) + 1 or len(data)
    pieces[1::2] = map(bytes, map(len, pieces[1::2]))
    blanked = b" ".join(pieces)
    depths = list(accumulate(memoryview(blanked.translate(_DEPTH_STEPS)).cast("b"), initial=depth))
    if 0 in depths:
        size = depths.index(0)
        end, blanked, depths = at + size, blanked[:size], depths[: size + 1]
    Bound(limits.NESTING).check(max(depths))
    return end, depths[-1], sum(map(blanked.count, b",[{"))


def _name(key: bytes | None) -> str:
    if key and b"\\" in key:
        with suppress(ValueError):
            return str(json.loads(key))
    return key[1:-1].decode("latin-1") if key else ""
