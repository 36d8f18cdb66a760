"""The rates for a request: those of a contract in the settings, or else the list prices."""

import zlib
from bisect import bisect_right
from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from functools import cached_property, lru_cache

from minutebook.domain.counting.attribution import start_of
from minutebook.domain.spend.contracts import ContractPrice
from minutebook.domain.spend.rates import Rates, per_token
from minutebook.projections.usage.calendar_periods import QUARTERS_A_DAY, day_start
from minutebook.projections.usage.list_prices import ListedModel, listed


class Prices:
    """All prices. They stay the same for as long as the process runs."""

    def __init__(self, contracts: Sequence[ContractPrice] = ()) -> None:
        self._contracts = contracts
        self.of_model = lru_cache(maxsize=4096)(self._of_model)

    @cached_property
    def name(self) -> str:
        """Says which prices these are, so that figures from different ones are not mixed."""
        from importlib.metadata import version

        contracts = "".join(it.model_dump_json() for it in self._contracts).encode()
        with_contracts = f" with contract {zlib.crc32(contracts):08x}" if contracts else ""
        return f"genai-prices {version('genai-prices')}{with_contracts}"

    def _of_model(self, tenant: str, provider: str, model: str) -> "ModelPrices":
        own = listed(provider, model)
        providers = {provider, own.provider} if own else {provider}
        names = {model, own.name} if own else {model}
        entries = [it for it in self._contracts if it.is_for(tenant, providers, names)]
        entries.sort(key=lambda it: it.precedence)
        lists = [listed(provider, it.same_as) if it.same_as else own for it in entries]
        return ModelPrices(own, list(zip(entries, lists, strict=True)))


class ModelPrices:
    """One model's rates, at any time and for any size of request."""

    def __init__(
        self, own: ListedModel | None, contracts: Sequence[tuple[ContractPrice, ListedModel | None]]
    ) -> None:
        """`contracts` are in rising precedence, each with the list prices that it starts from."""
        self._own = own
        self._contracts = contracts
        self._known: dict[tuple[int, int, int], Rates | None] = {}
        changes = [it.changes() for it in (own, *(base for _, base in contracts)) if it]
        bounds = {day for it, _ in contracts for day in (it.since, it.until)} - {date.min, date.max}
        days = {day.toordinal() for day in bounds}.union(*(days for days, _ in changes))
        self._changes = sorted(map(day_start, days))
        self.varies_within_a_day = any(varies for _, varies in changes)

    def is_steady(self, first: int, end: int) -> bool:
        """Whether the rates are the same in all quarters from `first` up to `end`."""
        return not (self.varies_within_a_day or any(first < it < end for it in self._changes))

    def rates(self, quarter: int, size: int) -> Rates | None:
        """Returns None if the model has no price."""
        time_of_day = quarter % QUARTERS_A_DAY if self.varies_within_a_day else 0
        key = (bisect_right(self._changes, quarter), time_of_day, size)
        if key not in self._known:
            self._known[key] = self._look_up(quarter, size)
        return self._known[key]

    def _look_up(self, quarter: int, size: int) -> Rates | None:
        day = start_of(quarter).date()
        for entry, base in reversed(self._contracts):
            if entry.since <= day < entry.until and entry.above_tokens <= max(size, 0):
                return _agreed(entry, base.prices(quarter, size) if base else None)
        prices = self._own.prices(quarter, size) if self._own else None
        return None if prices is None else _as_rates(prices)


def _agreed(entry: ContractPrice, list_prices: dict[str, Decimal] | None) -> Rates | None:
    own = {name: it for name, it in vars(entry).items() if name.endswith("_mtok")}
    own = {name: price for name, price in own.items() if price is not None}
    if list_prices is None and not {"input_mtok", "output_mtok"} <= own.keys():
        return None
    share = 1 - entry.discount_percent / 100
    return _as_rates({name: price * share for name, price in (list_prices or {}).items()} | own)


def _as_rates(prices: dict[str, Decimal]) -> Rates:
    """A kind of token that has no price of its own costs as much as the kind that includes it."""
    fresh, output = (prices.get(name, Decimal(0)) for name in ("input_mtok", "output_mtok"))
    written = prices.get("cache_write_mtok", fresh)
    return Rates(
        input=per_token(fresh),
        output=per_token(output),
        cache_read=per_token(prices.get("cache_read_mtok", fresh)),
        cache_write=per_token(written),
        cache_write_1h=per_token(prices.get("cache_write_1h_mtok", written)),
        reasoning=per_token(prices.get("output_reasoning_mtok", output)),
        request=per_token(prices.get("requests_kcount", Decimal(0)) * 1000),
    )
