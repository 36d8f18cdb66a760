"""Masks purged texts in what is imported later, so that no file or exporter brings them back."""

from collections.abc import Sequence
from threading import Lock
from typing import TypeVar

from cachetools import LRUCache, cached

from minutebook.commands.secrets.masked_content import ContentMasker, blobs_in
from minutebook.domain.events import Caller, Change
from minutebook.domain.privacy.erasure import holds_on
from minutebook.domain.secrets.events import PurgeStarted, bar_scopes
from minutebook.domain.secrets.masking import Masker, texts_in
from minutebook.domain.secrets.traces import Finder
from minutebook.domain.session.commands import CreateSession, ImportSessions
from minutebook.domain.session.state import Session
from minutebook.store.keys.secret_digests import SecretDigests
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.holds import HoldCheck
from minutebook.store.lookups.label_holds import LabelHolds

T = TypeVar("T", CreateSession, ImportSessions)

_CACHED_FINDERS = 32


def barred(log: Log, tenant: str, owner: str, *, collected: bool) -> Finder | None:
    """Finds the texts that were purged for this owner. It is None if there are none."""
    claims = log.claims.of_scopes(bar_scopes(tenant, owner, collected=collected))
    purge_ids = frozenset(purge_id for some in claims.values() for _, purge_id in some)
    return _finder(log, tenant, purge_ids) if purge_ids else None


def without_barred(log: Log, caller: Caller, value: T) -> T:
    """Masks a request for new sessions, which has no blobs. Held sessions stay whole."""
    finder = barred(log, caller.tenant, caller.owner, collected=caller.role == "collector")
    if finder is None or not finder.occurs_in(b"\n".join(texts_in(value))):
        return value
    if log.is_held([holds_on(caller.owner)]):
        return value
    masker, holds = Masker(finder), LabelHolds(log, caller.tenant)
    if isinstance(value, CreateSession):
        return value if holds.would_cover(caller.owner, value.labels) else masker.masked(value)
    sessions = [
        it if holds.would_cover(caller.owner, it.session.labels) else masker.masked(it)
        for it in value.sessions
    ]
    return value.changed({"sessions": sessions})


def mask_changes(log: Log, session: Session, changes: Sequence[Change]) -> None:
    """Masks the content that an import is about to append, unless a hold covers the session."""
    finder = barred(log, session.tenant, session.owner, collected=session.collected)
    if finder is None:
        return
    masker, holds = ContentMasker(log, session.id, finder), HoldCheck(log)
    has_inline_copy = finder.occurs_in(b"\n".join(texts_in([it.content for it in changes])))
    suspects = [it for it in changes if has_inline_copy or it.blobs]
    for change in suspects if suspects and not holds.is_held(session) else ():
        if change.content and (masked := masker.masked(change.content)) is not change.content:
            change.content, uploaded, change.blobs = masked, change.blobs, blobs_in(masked)
            log.blobs.expire(log.key(session.id), {*uploaded} - {*change.blobs})


@cached(LRUCache(_CACHED_FINDERS), lambda log, *which: (log.database.epoch, *which), Lock())
def _finder(log: Log, tenant: str, purge_ids: frozenset[str]) -> Finder:
    starts = log.fetch((purge_id, 1) for purge_id in purge_ids).values()
    return SecretDigests(log, tenant).finder(it.facts_as(PurgeStarted).traces for it in starts)
