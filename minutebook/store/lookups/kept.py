"""Finds the deleted sessions that auditors and admins can still read."""

from collections.abc import Collection

from minutebook.domain.events import Claim
from minutebook.domain.session.lifecycle import KEPT
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import holds, minimum_retention


def kept(log: Log, session_ids: Collection[str]) -> set[str]:
    """Returns which of the sessions were only hidden, by someone who may not destroy them."""
    return {*log.claims.holders([Claim(KEPT, id_) for id_ in session_ids]).values()}


def kept_or_held(log: Log, owner: str, session_ids: Collection[str]) -> set[str]:
    """Returns which of the owner's sessions stay visible to overseers if they are hidden."""
    if session_ids and minimum_retention.applies_to(log, owner):
        return set(session_ids)
    return kept(log, session_ids) | holds.covered(log, owner, session_ids)
