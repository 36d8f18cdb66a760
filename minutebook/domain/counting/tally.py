"""A tally: which sessions have counted one response, tool call or run, and how much of it.

A tally is stored as the claims of one scope, numbered from 0. Each claim gives one session's share,
and replaces any earlier claim's for that session. Two writers that change a tally at once therefore
take the same claim, and one of them decides again.

No session is the holder of these claims, so they outlast deletes and erasures, as the totals do.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from minutebook.domain.events import Claim
from minutebook.domain.messages import Usage

NO_USAGE = Usage()
LIVE = "l"
_SAME_AS = "="
_KEPT_CLAIMS = 16
"""The newest replaced claims are not dropped, so that a slow writer still conflicts with them.

Neither is the first, for a writer that takes a tally to be new without reading it.
"""
# Stored claims depend on this order, so add a new amount at the end.
_AMOUNTS = (
    *("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"),
    *("reasoning_tokens", "cost_usd", "cache_write_1h_tokens", "unreported_responses"),
)
_amounts_of = itemgetter(*_AMOUNTS)


def scope_of(digest: str) -> str:
    return f"counted:{digest}"


class Occasion(NamedTuple):
    """When and where something was recorded. A field that is not known is empty.

    A proxy may give every call one id, even one that looks random. Their occasions still differ.
    """

    way: str
    """`f` for a file of lines, `d` for a document, `t` for telemetry, `e` for an export, or `LIVE`.

    Two ways describe one call differently, so their occasions are not compared.
    """
    time: str = ""
    response: str = ""
    message: str = ""
    place: str = ""
    """What tells it from others in its own session, if its message has no id."""
    said: str = ""
    """A digest of what was said, under the key of the tally's first session."""

    def __str__(self) -> str:
        return ".".join(self)

    def is_other_than(self, first: "Occasion", *, in_one_session: bool) -> bool:
        if self.way != first.way:
            return False
        if _differ(self.said, first.said):
            return True
        if in_one_session:
            return self[:-1] != first[:-1]
        # Some harnesses give a copy a new time and others a new message id, but none does both.
        is_other_message = _differ(self.message, first.message) and self.time != first.time
        return is_other_message or _differ(self.response, first.response)


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and one != other


@dataclass(slots=True)
class Tally:
    digest: str
    shares: dict[str, Usage] = field(default_factory=dict)
    """What each session counts, by its id. The share of a tool call or a run has no amounts."""
    stored: dict[str, Usage] = field(default_factory=dict)
    """The shares as the claims have them."""
    same_as: str | None = None
    """If this is another id of a response, the digest of the tally that the response has."""
    occasion: Occasion | None = None
    """The occasion on which it was first counted."""
    claim_count: int = 0
    """How many claims the tally has ever had."""
    replaced: list[Claim] = field(default_factory=list)

    @classmethod
    def read(cls, digest: str, claims: Iterable[tuple[Claim, str]]) -> "Tally":
        tally = cls(digest)
        latest: dict[str, Claim] = {}
        for claim, holder in sorted(claims, key=lambda it: int(it[0].digest)):
            tally.claim_count = int(claim.digest) + 1
            if holder.startswith(_SAME_AS):
                tally.same_as = holder.removeprefix(_SAME_AS)
            else:
                session_id, _, rest = holder.partition("/")
                amounts, _, occasion = rest.partition("/")
                tally.occasion = Occasion(*occasion.split(".")) if occasion else tally.occasion
                if (before := latest.get(session_id)) and before.digest != "0":
                    tally.replaced.append(before)
                latest[session_id] = claim
                given = (json.loads(it or "null") for it in amounts.split(","))
                tally.stored[session_id] = NO_USAGE.changed(
                    dict(zip(_AMOUNTS, given, strict=False))
                )
        tally.shares = dict(tally.stored)
        return tally

    @property
    def first_session(self) -> str:
        return next(iter(self.stored or self.shares), "")

    def take_droppable(self) -> list[Claim]:
        """Claims to drop, so that a response that is corrected very often stays cheap to read."""
        if len(self.replaced) < 2 * _KEPT_CLAIMS:
            return []
        dropped, self.replaced = self.replaced[:-_KEPT_CLAIMS], self.replaced[-_KEPT_CLAIMS:]
        return dropped

    def new_claims(self) -> list[tuple[Claim, str]]:
        """The claims that store what has changed since the last call, with their holders."""
        holders = [_SAME_AS + self.same_as] if self.same_as and not self.claim_count else []
        for session_id, share in self.shares.items():
            if (stored := self.stored.get(session_id)) is None or share != stored:
                holders.append(f"{session_id}/{_text_of(share)}/{self.occasion or ''}")
        self.stored |= self.shares
        scope, first = scope_of(self.digest), self.claim_count
        self.claim_count += len(holders)
        return [(Claim(scope, str(at)), holder) for at, holder in enumerate(holders, first)]


def _text_of(share: Usage) -> str:
    if share is NO_USAGE:
        return ""
    return ",".join(map(repr, _amounts_of(vars(share)))).replace("None", "").rstrip(",")


def beyond(usage: Usage, counted: Iterable[Usage]) -> Usage:
    """The amounts by which `usage` exceeds the sum of `counted`. The others are absent."""
    shares, excess = list(counted), {}
    for name, amount in vars(usage).items():
        if amount and (left := round(amount - sum(vars(it)[name] or 0 for it in shares), 9)) > 0:
            excess[name] = left
    return NO_USAGE.changed(excess)


def larger(one: Usage, other: Usage) -> Usage:
    """The larger of each amount."""
    given = other.model_dump(exclude_none=True)
    return one.changed({name: max(it, vars(one)[name] or it) for name, it in given.items()})


def smaller(one: Usage, other: Usage) -> Usage:
    """The smaller of each amount that both have."""
    pairs = ((name, it, vars(other)[name]) for name, it in vars(one).items())
    return NO_USAGE.changed({name: min(a, b) for name, a, b in pairs if None not in (a, b)})
