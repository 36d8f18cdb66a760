"""Groups of people, and the dated memberships that their events add up to.

A group exists as soon as it has had a member. Each person has one stream of membership events.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from minutebook.domain import limits
from minutebook.domain.events import Claim, Facts
from minutebook.domain.values import from_micros, to_micros


def is_group_name(name: str) -> bool:
    is_short = 0 < len(name) <= limits.GROUP_NAME_CHARS.value
    return is_short and name.isprintable() and name == name.strip()


def _checked(name: str) -> str:
    limits.GROUP_NAME_CHARS.check(len(name))
    if not is_group_name(name):
        raise ValueError("it must not be empty, have a control character, or end in a space")
    return name


GroupName = Annotated[str, AfterValidator(_checked)]
"""Any printable text, so it may have spaces and commas. It is stored in clear."""


class MembershipChange(Facts):
    """`issued_at` is set if an OIDC token's claim caused the change, and is that token's time."""

    group: str
    since: datetime
    until: datetime | None = None
    issued_at: datetime | None = None


class MemberAdded(MembershipChange):
    """The owner is in the group from `since`, and before `until` if that is given."""

    type = "group.member_added"


class MemberRemoved(MembershipChange):
    """The owner is not in the group from `since`, and before `until` if that is given."""

    type = "group.member_removed"


class Membership(NamedTuple):
    """A period for which a person is in a group. `since` is included and `until` is not.

    One person's periods in one group never overlap or touch. Those in different groups may.
    """

    owner: str
    group: str
    since: datetime
    until: datetime | None = None

    def covers(self, instant: datetime) -> bool:
        return self.since <= instant and (self.until is None or instant < self.until)

    def claim(self, tenant: str) -> Claim:
        until = "" if self.until is None else to_micros(self.until)
        digest = f"{self.owner}/{to_micros(self.since)}/{until}/{self.group}"
        return Claim(memberships_of(tenant), digest)

    @classmethod
    def in_claim(cls, claim: Claim) -> "Membership":
        owner, since, until, group = claim.digest.split("/", 3)
        return cls(
            owner, group, from_micros(int(since)), from_micros(int(until)) if until else None
        )


def memberships_of(tenant: str) -> str:
    """The claim scope that lists a tenant's memberships, so that one query finds them all."""
    return f"memberships:{tenant}"


@dataclass(frozen=True, slots=True)
class PersonGroups:
    """One person's memberships, folded from their stream."""

    owner: str
    version: int = 0
    memberships: frozenset[Membership] = frozenset()
    claimed: frozenset[str] = frozenset()
    """The groups that the person's issuer last named."""
    claimed_at: datetime | None = None

    def after(self, changes: Iterable[Facts]) -> "PersonGroups":
        memberships, claimed, claimed_at = self.memberships, self.claimed, self.claimed_at
        version = self.version
        for change in changes:
            version += 1
            if isinstance(change, MembershipChange):
                is_added = isinstance(change, MemberAdded)
                period = Membership(self.owner, change.group, change.since, change.until)
                memberships = frozenset((_with if is_added else _without)(memberships, period))
                if change.issued_at:
                    claimed = claimed | {change.group} if is_added else claimed - {change.group}
                    claimed_at = change.issued_at
        return PersonGroups(self.owner, version, memberships, claimed, claimed_at)

    def by_admin(self, change: MembershipChange) -> list[MembershipChange]:
        """The change, unless it would change nothing."""
        after = self.after([change]).memberships
        if len(after) > len(self.memberships):
            limits.PERSON_MEMBERSHIPS.check(len(after))
        return [change] if after != self.memberships else []

    def by_issuer(
        self, groups: Collection[str], issued_at: datetime, now: datetime
    ) -> list[MembershipChange]:
        """What has changed since the issuer's last word, so that an admin's changes stay.

        An older token is still valid for a while after a move, and must not move the person back.
        """
        if self.claimed_at and issued_at < self.claimed_at:
            return []
        left, joined = sorted(self.claimed.difference(groups)), sorted({*groups} - self.claimed)
        return [
            *(MemberRemoved(group=it, since=now, issued_at=issued_at) for it in left),
            *(MemberAdded(group=it, since=now, issued_at=issued_at) for it in joined),
        ]


def _with(memberships: Iterable[Membership], added: Membership) -> Iterable[Membership]:
    for it in _without(memberships, added):
        if it.group == added.group and it.until == added.since:
            added = added._replace(since=it.since)
        elif it.group == added.group and it.since == added.until:
            added = added._replace(until=it.until)
        else:
            yield it
    yield added


def _without(memberships: Iterable[Membership], removed: Membership) -> Iterable[Membership]:
    for it in memberships:
        if it.group != removed.group:
            yield it
            continue
        if it.since < removed.since:
            yield it._replace(until=min(it.until or removed.since, removed.since))
        if removed.until and (it.until is None or removed.until < it.until):
            yield it._replace(since=max(it.since, removed.until))
