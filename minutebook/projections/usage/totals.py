"""Prices rows of amounts, and adds them up exactly."""

from collections import Counter
from collections.abc import Sequence
from operator import add, sub
from typing import Any, NamedTuple

from minutebook.domain.counting.attribution import COUNTS
from minutebook.domain.spend.rates import UNITS_PER_USD, Rates
from minutebook.projections.usage import amounts
from minutebook.projections.usage.amounts import COLUMNS, NANOS_PER_USD, TOKENS

_MOST_TOKENS = 2**63 - 1
_UNITS_PER_NANO = UNITS_PER_USD // NANOS_PER_USD


class Charge(NamedTuple):
    """What some usage cost, in the units of `Rates`. Every field can be added and subtracted."""

    spend: int = 0
    spend_reports: int = 0
    """It is 0 if none of the usage has a cost or a price, to tell that from a spend of 0."""
    cache_saved: int = 0
    priced_reports: int = 0
    unpriced_tokens: int = 0
    tokens: int = 0


def charge(sums: Sequence[int], rates: Rates | None, *, has_cost: bool) -> Charge:
    """`has_cost` says whether a reported cost pays for these tokens, instead of the rates."""
    fresh, output, read, written, written_1h, reasoning = amounts.tokens(sums)
    counts = amounts.token_reports(sums)
    reports, reported = sum(counts), amounts.cost_nanos(sums) * _UNITS_PER_NANO
    paid = reports + amounts.cost_reports(sums)
    tokens = fresh + output + read + written
    if rates is None:
        return (
            Charge(reported, paid, 0, 0, 0, tokens)
            if has_cost
            else Charge(0, 0, 0, 0, tokens, tokens)
        )
    cached = read * rates.cache_read + written * rates.cache_write
    cached += written_1h * (rates.cache_write_1h - rates.cache_write)
    saved = (read + written) * rates.input - cached
    if has_cost:
        return Charge(reported, paid, saved, reports, 0, tokens)
    spend = cached + fresh * rates.input + output * rates.output + counts[0] * rates.request
    spend += reasoning * (rates.reasoning - rates.output)
    return Charge(spend, reports, saved, reports, 0, tokens)


class Total:
    def __init__(self) -> None:
        self._values = [0] * (len(COLUMNS) + len(Charge._fields))
        self._unpriced: Counter[str] = Counter()

    def add(self, model: str, sums: Sequence[int], charged: Charge, sign: int = 1) -> None:
        self._values = list(map(add if sign > 0 else sub, self._values, (*sums, *charged)))
        if charged.unpriced_tokens:
            self._unpriced[model] += sign * charged.unpriced_tokens

    def __bool__(self) -> bool:
        return any(self._values)

    @property
    def charged(self) -> Charge:
        return Charge(*self._values[len(COLUMNS) :])

    @property
    def unpriced_models(self) -> list[str]:
        """The models that have unpriced tokens, starting with the one that has the most."""
        ranked = sorted(self._unpriced.items(), key=lambda item: (-item[1], item[0]))
        return [model for model, count in ranked if count]

    def fields(self) -> dict[str, Any]:
        """The amounts of a `UsageRow`. One that was never reported is None."""
        sums, charged = self._values, self.charged
        counts = zip(TOKENS, amounts.tokens(sums), amounts.token_reports(sums), strict=True)
        cost = amounts.cost_nanos(sums) / NANOS_PER_USD
        return {
            **dict(zip(COUNTS, sums, strict=False)),
            **{name: min(count, _MOST_TOKENS) if some else None for name, count, some in counts},
            "unreported_responses": sums[amounts.UNREPORTED_AT],
            "cost_usd": cost if amounts.cost_reports(sums) else None,
            "spend_usd": dollars(charged.spend, charged.spend_reports),
            "cache_saved_usd": dollars(charged.cache_saved, charged.priced_reports),
            "unpriced_tokens": min(charged.unpriced_tokens, _MOST_TOKENS),
        }


def dollars(units: int, reports: int) -> float | None:
    return units / UNITS_PER_USD if reports else None
