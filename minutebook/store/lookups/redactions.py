"""Which versions of a session have had their content redacted."""

from minutebook.domain.session.events import ContentRedacted
from minutebook.store.log.event_log import Log


def redacted_versions(log: Log, session_id: str) -> dict[int, int]:
    """Maps each redacted version to the position of the event that redacted it."""
    events = log.stream(session_id, types=[ContentRedacted.type], sealed=False)
    return {v: it.position for it in events for v in it.facts_as(ContentRedacted).versions}
