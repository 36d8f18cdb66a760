"""A contract's prices, which the setting `prices` holds and which override the list prices."""

from datetime import date
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, model_validator

from minutebook.domain.spend.rates import SIZES
from minutebook.domain.values import Model, Name

_Usd = Annotated[Decimal, Field(ge=0, le=1_000_000, decimal_places=12)]


class ContractPrice(Model):
    model: Annotated[Name, Field(min_length=1)]
    """A model's name as it was recorded, or as the price list has it. `*` matches any text."""
    provider: Name = ""
    tenant: Name = ""
    since: date = date.min
    until: date = date.max
    """Days in UTC. `since` is included and `until` is not."""
    above_tokens: int = 0
    """If it is not 0, the entry is only for requests with more prompt tokens than this."""

    input_mtok: _Usd | None = None
    output_mtok: _Usd | None = None
    cache_read_mtok: _Usd | None = None
    cache_write_mtok: _Usd | None = None
    cache_write_1h_mtok: _Usd | None = None
    """Dollars for a million tokens. A rate that is left out is the list price."""
    discount_percent: Annotated[Decimal, Field(ge=0, le=100, decimal_places=4)] = Decimal(0)
    """How much is taken off the list prices that the entry uses."""
    same_as: Name = ""
    """The model whose list prices to use, for a name that the list does not know."""

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if self.above_tokens not in SIZES:
            raise ValueError(f"above_tokens must be one of {', '.join(map(str, SIZES[1:]))}")
        if self.until <= self.since:
            raise ValueError("until must be later than since")
        terms = ("_mtok", "discount_percent", "same_as")
        if not any(name.endswith(terms) for name in self.model_fields_set):
            raise ValueError("give a rate such as input_mtok, or discount_percent, or same_as")
        return self

    def is_for(self, tenant: str, providers: set[str], names: set[str]) -> bool:
        """`providers` and `names` are the ways to spell one provider and one model."""
        pattern = self.model.lower().replace("[", "[[]")
        return (
            self.tenant in ("", tenant)
            and (not self.provider or self.provider.lower() in map(str.lower, providers))
            and any(fnmatchcase(name.lower(), pattern) for name in names if name)
        )

    @property
    def precedence(self) -> tuple[int, bool, bool, date, int]:
        """Of the entries that apply to a request, the one with the highest value is used."""
        spelled_out = len(self.model.replace("*", ""))
        return spelled_out, bool(self.provider), bool(self.tenant), self.since, self.above_tokens
