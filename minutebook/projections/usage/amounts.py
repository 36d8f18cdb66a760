"""The amounts that the usage tables add up, and how they are laid out in columns."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from minutebook.domain.counting.attribution import COUNTS
from minutebook.domain.messages import Usage

NANOS_PER_USD = 10**9
TOKENS = (
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_1h_tokens",
    "reasoning_tokens",
)

# `sql/DIALECT/usage.sql` says why an amount is kept as digits.
_BASE = 10**7
COLUMNS = (
    *COUNTS,
    "unreported_responses",
    *(f"{name}_{part}" for name in TOKENS for part in ("reports", 0, 1)),
    *(f"cost_nanos_{part}" for part in ("reports", 0, 1, 2)),
)
_TOKENS_AT = {name: COLUMNS.index(f"{name}_reports") for name in TOKENS}
UNREPORTED_AT = COLUMNS.index("unreported_responses")
_COST_AT = COLUMNS.index("cost_nanos_reports")

Sums = list[int]
"""A value for each of `COLUMNS`."""


class Slot(NamedTuple):
    """What tells a session's rows in `usage_amounts` apart. That table describes the fields."""

    quarter: int
    model: str
    tool: str = ""
    provider: str = ""
    size: int = 0
    has_cost: int = 0
    is_copy: int = 0


class MonthsBy(IntEnum):
    """The column `kept_by` of `usage_months`. A name that a row is not kept by is empty."""

    PROJECT = 0
    """Rows that are kept by project are also kept by harness."""
    OWNER = 1
    BOTH = 2


def zeros() -> Sums:
    return [0] * len(COLUMNS)


def add_sums(sums: Sums, more: Sequence[int], sign: int = 1) -> None:
    sums[:] = [one + sign * other for one, other in zip(sums, more, strict=True)]


def add_usage(sums: Sums, usage: Usage, sign: int) -> None:
    given = vars(usage)
    sums[UNREPORTED_AT] += sign * min(usage.unreported_responses or 0, _BASE)
    for name, at in _TOKENS_AT.items():
        if (count := given[name]) is not None:
            sums[at] += sign
            sums[at + 1] += sign * (count % _BASE)
            sums[at + 2] += sign * (count // _BASE)
    if usage.cost_usd is not None:
        # Avoid `round`. Languages round halves differently, and outside consumers must be able
        # to compute the same amount.
        rest = math.floor(usage.cost_usd * NANOS_PER_USD + 0.5)
        sums[_COST_AT] += sign
        for at in range(_COST_AT + 1, len(COLUMNS)):
            rest, digit = divmod(rest, _BASE)
            sums[at] += sign * digit


def tokens(sums: Sequence[int]) -> list[int]:
    """The count of each of `TOKENS`."""
    return [sums[at + 1] + sums[at + 2] * _BASE for at in _TOKENS_AT.values()]


def token_reports(sums: Sequence[int]) -> Sequence[int]:
    """How many responses reported each of `TOKENS`."""
    return sums[UNREPORTED_AT + 1 : _COST_AT : 3]


def cost_nanos(sums: Sequence[int]) -> int:
    low, middle, high = sums[_COST_AT + 1 : len(COLUMNS)]
    return low + (middle + high * _BASE) * _BASE


def cost_reports(sums: Sequence[int]) -> int:
    return sums[_COST_AT]
