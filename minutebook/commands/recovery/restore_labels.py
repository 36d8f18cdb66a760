"""Repeats the changes of labels that a restored log has lost, since legal holds go by labels.

The ledger has the labels' digests but not their text. Holds, matters and erasures need no more.
"""

from minutebook.domain.events import Caller, Change, Event
from minutebook.domain.session.events import Details, SessionUpdated
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.label_holds import labellings


def set_digests(log: Log, caller: Caller, lost: Event) -> UnitOfWork:
    pending, session = UnitOfWork(caller), log.load(lost.stream_id)
    if session and not (session.deleted or session.key_destroyed):
        facts = SessionUpdated(labels=lost.facts_as(SessionUpdated).labels)
        pending.note(facts, session.id, session.version + 1, run_id=session.run_id)
    return pending


def add_known_text(log: Log, caller: Caller, lost: Event) -> UnitOfWork:
    """Gives back the text of those labels that the session has had before.

    This must follow the ledger's last entry. New content restarts a minimum retention, which could
    block a destruction that the ledger has yet to repeat.
    """
    pending, session = UnitOfWork(caller), log.load(lost.stream_id)
    if session is None or session.deleted or session.key_destroyed:
        return pending
    facts = SessionUpdated(labels=lost.facts_as(SessionUpdated).labels)
    hasher, contents = log.owner_name_hasher(session.owner), map(log.open, labellings(log, session))
    had = [
        label for it in contents if isinstance(it, Details) for label in (it.labels or {}).items()
    ]
    if known := dict(sorted(it for it in had if hasher.label(*it) in (facts.labels or ()))):
        change = Change(facts, Details(labels=known), run_id=session.run_id)
        pending.extend(log.key(session.id), session.version, [change])
    return pending
