"""The rates at which tokens are charged, and the sizes of request at which a rate can change."""

from bisect import bisect_left
from decimal import Decimal
from typing import NamedTuple

from minutebook.domain.messages import Usage

UNITS_PER_USD = 10**24
"""Money is added up in whole units. They are so small that every listed rate is a whole number."""

SIZES = (
    *(0, 32_000, 100_000, 128_000, 199_999, 200_000, 256_000, 272_000),
    *(400_000, 512_000, 524_288, 1_000_000),
)
"""The numbers of prompt tokens above which a long-context rate can begin.

Requests between two of them have the same rates, so the usage read model adds them up together. If
you change them, give that model a new shape.
"""
SEVERAL_REQUESTS = -1
"""The size of usage that is known only as a sum. It is charged at the rates of a small request."""

FAST = "[fast]"
"""Ends the model's name in the usage of a request that paid a higher price for more speed."""


def size_of(usage: Usage) -> int:
    """The largest of `SIZES` that the request's prompt exceeds, or 0."""
    cached = (usage.cache_read_tokens or 0) + (usage.cache_write_tokens or 0)
    return SIZES[bisect_left(SIZES, (usage.input_tokens or 0) + cached, 1) - 1]


def per_token(usd_per_million: Decimal) -> int:
    return int(usd_per_million.scaleb(18))


class Rates(NamedTuple):
    """The units of money for one token of each kind, and for one request."""

    input: int
    output: int
    cache_read: int
    cache_write: int
    cache_write_1h: int
    reasoning: int
    request: int
