"""What the tenant has counted of some entries: read from its claims, and changed by the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from minutebook.domain.counting.identities import Countable
from minutebook.domain.counting.tally import LIVE, NO_USAGE, Occasion, Tally
from minutebook.domain.events import Claim
from minutebook.domain.messages import Usage
from minutebook.domain.name_hasher import Digest

_SAID_DIGITS = 8


class Reported(NamedTuple):
    """What a session has been told about a response so far."""

    usage: Usage
    tally: str | None = None
    """The digest of its tally. A response that release 0.1.0 recorded has none."""
    source_id: str | None = None
    message_id: str | None = None


@dataclass(slots=True)
class Counts:
    """What the tenant and the owner have counted. Sessions that share a commit share this."""

    tallies: dict[str, Tally] = field(default_factory=dict)
    holders: dict[Claim, str] = field(default_factory=dict)
    """The sessions that hold the owner's claims on messages and responses."""
    own_sessions: set[str] = field(default_factory=set)
    """Of the sessions that the tallies name, those that the owner still has."""
    descendants: set[tuple[str, str]] = field(default_factory=set)
    """Each pair is a session, and a holder whose chain of parents leads to that session."""
    reported: dict[tuple[str, str], Reported] = field(default_factory=dict)
    """By the session's id and the response's digest."""
    keys: dict[str, Digest] = field(default_factory=dict)
    """The keys of the sessions whose occasions are compared, unless they have been destroyed."""
    doubts: int = 0
    """How many of the current entry's copies are doubtful."""
    _changed: dict[str, Tally] = field(default_factory=dict)
    _taken: list[tuple[Claim, str]] = field(default_factory=list)

    def tally(self, digest: str) -> Tally:
        found = self.tallies.get(digest) or self.tallies.setdefault(digest, Tally(digest))
        return self.tally(found.same_as) if found.same_as else found

    def count(self, tally: Tally, session_id: str, share: Usage = NO_USAGE) -> None:
        tally.shares[session_id] = share
        self._changed[tally.digest] = tally

    def tally_of(self, thing: Countable, session_id: str) -> Tally:
        """The thing's usual tally, or another if its id was first counted for something else."""
        first = self.tally(thing.digest)
        if not (thing.occasion and first.occasion and first.shares):
            return first
        own, is_own = self._occasion(thing, first.first_session), session_id in first.shares
        is_other = own.is_other_than(first.occasion, in_one_session=is_own)
        if own.way == first.occasion.way == LIVE:
            # Once a live id is known to be reused, it says no more than a plain one does.
            reuse = self.tally(_reuse_of(thing))
            if is_other and not reuse.shares:
                self.count(reuse, session_id)
            is_other = is_other or (bool(reuse.shares) and not is_own)
        return self.tally(self._other_digest(thing, first, session_id)) if is_other else first

    def alternatives(self, thing: Countable, session_id: str) -> Iterator[str]:
        """The further tallies that `tally_of` may need, once the usual one has been read."""
        first = self.tallies.get(thing.digest)
        if not (thing.occasion and first and first.occasion):
            return
        if thing.occasion.way == LIVE:
            yield _reuse_of(thing)
        elif self._occasion(thing, first.first_session) == first.occasion:
            return
        yield self._other_digest(thing, first, session_id)

    def note_doubt(self, tally: Tally, thing: Countable) -> None:
        """Call it for a copy. It is doubtful if only words that are gone could have refuted it."""
        first, own = tally.occasion if tally.digest == thing.digest else None, thing.occasion
        if first and own and first.said and thing.said and first.way == own.way != "f":
            self.doubts += tally.first_session not in self.keys

    def take_doubts(self) -> int:
        """How many doubtful copies were noted since the last call."""
        doubts, self.doubts = self.doubts, 0
        return doubts

    def note_occasion(self, tally: Tally, thing: Countable) -> None:
        """Call it when the thing is the first that the tally has counted."""
        if thing.occasion and not tally.occasion:
            tally.occasion = self._occasion(thing, tally.first_session)

    def _occasion(self, thing: Countable, session_id: str) -> Occasion:
        """What was said is compared under this session's key, so it goes when that key does."""
        occasion = thing.occasion or Occasion("")
        if not (thing.said and (key := self.keys.get(session_id))):
            return occasion
        return Occasion(*occasion[:-1], key("said", thing.said)[:_SAID_DIGITS])

    def _other_digest(self, thing: Countable, first: Tally, session_id: str) -> str:
        """It depends on what was said only if it must, since it is lost with the key."""
        occasion = thing.occasion or Occasion("")
        if occasion.way == LIVE:
            occasion = self._occasion(thing, session_id)
        elif not occasion.message or occasion[:-1] == (first.occasion or ())[:-1]:
            occasion = self._occasion(thing, first.first_session)
        return f"{thing.digest}:{occasion}"

    def join(self, other_id: Tally, tally: Tally) -> None:
        """Makes an unused tally lead to another, since both are of the same response."""
        if other_id is not tally and not (other_id.claim_count or other_id.shares):
            other_id.same_as = tally.digest
            self._changed[other_id.digest] = other_id

    def take(self, claim: Claim, session_id: str) -> str:
        """Gives the claim to the session if it is free, and returns its holder."""
        if claim not in self.holders:
            self.holders[claim] = session_id
            self._taken.append((claim, session_id))
        return self.holders[claim]

    def droppable(self) -> tuple[Claim, ...]:
        """The replaced claims of the tallies that have changed. Call it before `new_claims`."""
        tallies = (it for it in self._changed.values() if it.replaced)
        return tuple(claim for tally in tallies for claim in tally.take_droppable())

    def new_claims(self) -> tuple[tuple[Claim, str], ...]:
        """The claims that store what has changed since the last call, each with its holder."""
        claims = self._taken
        for tally in self._changed.values():
            claims += tally.new_claims()
        self._taken, self._changed = [], {}
        return tuple(claims)


def _reuse_of(thing: Countable) -> str:
    """The digest of a tally that says only that a live call's id has been given to several."""
    return f"{thing.call}:reused"
