"""Looks up who is in which group, and when. The answer is never behind the log.

A person may be in several groups at once. What they do then counts in full in each of those groups,
and once in a grand total, so a total must never be computed by adding up groups. An erased person's
memberships stay under their opaque id, as their usage does, so that no past total changes.
"""

from minutebook.domain.identity.groups import Membership, memberships_of
from minutebook.domain.owner_scope import OwnerScope
from minutebook.store.log.event_log import Log


def memberships(log: Log, scope: OwnerScope) -> list[Membership]:
    """Every past, present and future membership of the scope's owners, from one query.

    They are ordered by group, then owner, then time.
    """
    owner = scope.only_owner
    after, before = (f"{owner}/", f"{owner}/~") if owner else ("", "~")
    claims = log.claims.in_scope(memberships_of(scope.tenant), after=after, before=before)
    found = (Membership.in_claim(claim) for claim, _ in claims)
    return sorted(
        (it for it in found if scope.owners is None or it.owner in scope.owners),
        key=lambda it: (it.group, it.owner, it.since),
    )
