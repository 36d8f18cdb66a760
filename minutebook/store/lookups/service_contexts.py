"""Resolves a service's pinned session to the context that a new session would receive now."""

from minutebook.domain import errors
from minutebook.domain.events import Event
from minutebook.domain.services import rules
from minutebook.domain.services.events import Pin
from minutebook.domain.session.briefing import Passage
from minutebook.domain.session.events import KeyDestroyed, RunEnded
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.store.lookups import run_answers


def source(log: Log, session_id: str) -> Session:
    """Load a session to read context from. It may be deleted, but must still have its key."""
    session = log.load(session_id)
    if session is None or session.key_destroyed:
        raise errors.ContextErased
    return session


def unerased(log: Log, pin: Pin) -> Session:
    """Load the session that a pin reads from, or raise `ContextErased`.

    Erasing the pinned session also blocks its summary, even if a legal hold kept the summary.
    """
    if (prototype := log.load(pin.session_id)) and prototype.key_destroyed:
        destroyed = next(log.backwards(prototype.id, prototype.version, [KeyDestroyed.type]))
        if destroyed.facts_as(KeyDestroyed).erasure:
            raise errors.ContextErased
    return source(log, pin.read_from)


def passage(log: Log, pin: Pin) -> Passage:
    session = unerased(log, pin)
    if pin.kind == "summary":
        return _summary(log, session)
    if pin.follow:
        pin = pin.changed({"version": last_completed(log, session) or pin.version})
    return rules.passage_of(pin)


def last_completed(log: Log, session: Session) -> int | None:
    """The version at which the session's latest completed run ended."""
    ends = log.backwards(session.id, session.version, [RunEnded.type])
    return next((end.version for end in ends if _completed(end)), None)


def _summary(log: Log, session: Session) -> Passage:
    for end in filter(_completed, log.stream(session.id, types=[RunEnded.type], sealed=False)):
        if answer := run_answers.last_answer(log, end):
            return Passage(kind="answer", session_id=session.id, version=answer.version)
    if session.run_id:
        raise errors.ContextNotReady(state="summarising")
    said = "The service's summary run produced no summary. Ask its owner to refresh the service."
    raise errors.ContextNotReady(said, state="failed")


def _completed(end: Event) -> bool:
    return end.facts_as(RunEnded).outcome == "completed"
