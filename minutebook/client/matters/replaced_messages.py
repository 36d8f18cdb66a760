"""Finds, in a session's bundle, the messages that were recorded but that its transcript hides.

A transcript shows a message as it was last corrected, and none that only the model saw. A matter
must show those too, or editing a file and importing it again would take a message out of it.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from minutebook.api.audit import ProvenEvent
from minutebook.api.bundle_file import Line
from minutebook.api.sessions import Message
from minutebook.domain.event_types import read_content
from minutebook.domain.large_bodies import body_of
from minutebook.domain.session import events as e
from minutebook.domain.values import from_micros
from minutebook.wire.envelope import event_fields


class ReplacedMessages:
    def __init__(self) -> None:
        self._known: set[int] = set()

    def note(self, shown: Message) -> None:
        """Call this for each message of the transcript, before its blobs are fetched."""
        self._known.update(_hashes(shown, in_place=True), _hashes(shown, in_place=False))

    def of(self, bundle: Path) -> Iterator[Message]:
        return (message for facts, message in _recorded(bundle) if self.adds(facts, message))

    def adds(self, facts: e.MessageFacts, message: Message) -> bool:
        """Whether a recorded message says anything that no message before it has. It is noted."""
        # Telemetry and a model's context repeat the transcript under other ids and times.
        is_repeat = facts.is_telemetry or facts.visibility == "context"
        if self._known.issuperset(_hashes(message, in_place=not is_repeat)):
            return False
        self.note(message)
        return True


def _hashes(message: Message, *, in_place: bool) -> Iterator[int]:
    place = (message.id, message.occurred_at) if in_place else None
    return (hash((place, it.blob.sha256 if it.blob else body_of(it))) for it in message.parts)


def _recorded(bundle: Path) -> Iterator[tuple[e.MessageAppended, Message]]:
    """Yields each whole message of which the bundle has the content."""
    masked: dict[tuple[str, int], tuple[dict[str, Any], ProvenEvent]] = {}
    for proven in _events(bundle):
        header, content = event_fields(proven.envelope), proven.content
        facts, schema = header["facts"], header["schema_version"]
        if isinstance(facts, e.MessageAppended) and content is None:
            masked[header["stream_id"], header["version"]] = header, proven
        elif isinstance(facts, e.ContentReplaced) and (
            found := masked.get((header["stream_id"], facts.replaces))
        ):
            (header, proven), schema = found, facts.content_schema
        if not (content and isinstance(facts := header["facts"], e.MessageAppended)):
            continue
        opened = read_content(header["type"], schema, content.partition(b"\n")[0])
        message = Message(
            id=facts.message_id,
            role=facts.role,
            parts=opened.parts if isinstance(opened, e.MessageContent) else [],
            session_id=header["stream_id"],
            version=header["version"],
            position=proven.position,
            occurred_at=header.get("occurred_at") or from_micros(proven.recorded_micros),
            injected=facts.injected,
        )
        yield facts, message


def _events(bundle: Path) -> Iterator[ProvenEvent]:
    with bundle.open("rb") as file:
        lines = (Line.model_validate_json(it) for it in file if it.startswith(b'{"event"'))
        yield from (line.event for line in lines if line.event)
