"""Finds a model in the price list that comes with `genai-prices`. Nothing is ever downloaded.

The library takes 20 MB and a tenth of a second to load, so it is imported at the first lookup.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING

from minutebook.domain.counting.attribution import start_of
from minutebook.domain.name_hasher import is_alias
from minutebook.domain.spend.rates import FAST, SEVERAL_REQUESTS, SIZES

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, PriceVariant

_SUFFIXES = re.compile(r"(?:\[[^\]]*\])+$")
_FAST_REQUESTS = ({"speed": "fast"}, {"service_tier": "fast"}, {"service_tier": "priority"})
"""What the list may call fast mode. OpenAI's first name for it was priority service."""
_BEDROCK_NAME = re.compile(r"[a-z-]+\.[a-z]")


@dataclass(frozen=True)
class ListedModel:
    provider: str
    model: "ModelInfo"
    is_fast: bool = False

    @property
    def name(self) -> str:
        return self.model.id + FAST * self.is_fast

    def changes(self) -> tuple[set[int], bool]:
        """The days on which new prices began, and whether prices vary with the time of day."""
        from genai_prices.types import StartDateConstraint

        prices = self.model.prices if isinstance(self.model.prices, list) else []
        limits = [it.constraint for it in prices if it.constraint]
        limits += [it.constraint for it in self._fast_prices() if it.constraint]
        dated = [it for it in limits if isinstance(it, StartDateConstraint)]
        return {it.start_date.toordinal() for it in dated}, len(dated) < len(limits)

    def prices(self, quarter: int, size: int) -> dict[str, Decimal] | None:
        """The prices by the library's names, or None if the list does not settle them.

        It may lack the price of fast mode, or a later list may have a tier that is not in `SIZES`.
        """
        from genai_prices.types import TieredPrices

        time = start_of(quarter)
        in_force = (
            it for it in self._fast_prices() if not it.constraint or it.constraint.active(time)
        )
        if (fast := next(in_force, None)) is None and self.is_fast:
            return None
        prices = self.model.get_prices(time, fast.when if fast else None)
        next_size = (*SIZES, float("inf"))[bisect_right(SIZES, size)]
        found = {}
        for name, price in vars(prices).items():
            if isinstance(price, TieredPrices):
                tiers = [] if size == SEVERAL_REQUESTS else price.tiers
                if any(size < tier.start < next_size for tier in tiers):
                    return None
                found[name] = [price.base, *(it.price for it in tiers if it.start <= size)][-1]
            elif price is not None:
                found[name] = price
        return found

    def _fast_prices(self) -> list["PriceVariant"]:
        variants = self.model.price_variants if self.is_fast else None
        return [it for it in variants or () if it.when in _FAST_REQUESTS]


@lru_cache(maxsize=4096)
def listed(provider: str, model: str) -> ListedModel | None:
    """Looks among the models of the provider that served the request, and then of their maker."""
    if not model or is_alias(model):
        return None
    from genai_prices.data import providers
    from genai_prices.data_snapshot import find_provider_by_id

    name = _SUFFIXES.sub("", model.lower())
    bare = name.rpartition("/")[2]
    makers = (it.id for it in providers if it.model_match and it.model_match.is_match(bare))
    for seller_id, as_sold in (*_sellers(provider, name), *((id_, bare) for id_ in makers)):
        seller = find_provider_by_id(providers, seller_id)
        if seller and (found := seller.find_model(as_sold, all_providers=providers)):
            return ListedModel(seller.id, found, model.lower().endswith(FAST))
    return None


def _sellers(provider: str, name: str) -> Iterator[tuple[str, str]]:
    """Yields each provider that may have sold a model, with the model's name there."""
    *prefixes, bare = parts = name.split("/")
    # The form of a name says more than the session's provider, which is often the model's maker.
    if _BEDROCK_NAME.match(bare):
        yield "aws", bare
    if "@" in bare:
        yield "google", bare
    if provider:
        yield provider, name
    for number, prefix in enumerate(prefixes, start=1):
        yield from ((prefix, "/".join(parts[number:])), (prefix, name))
