"""What becomes of a document's entry when the session already has a version of it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from minutebook.domain import entries as n
from minutebook.domain.events import Claim
from minutebook.domain.large_bodies import body_of
from minutebook.domain.messages import Part
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces

_COPY_FACTS = ("inherited", "copy_of", "counted_elsewhere")


class Latest(NamedTuple):
    """The latest event that added or corrected a message."""

    facts: e.MessageFacts
    version: int
    size: int = 0
    """The size of its parts. It is looked up only if another file wants to correct it."""
    is_unverified: bool = False
    """Whether it was stored before a collector adopted the session, so that it may be false."""

    def has_moved(self, source: e.SourceRange) -> bool:
        return self.facts.source is not None and self.facts.source.end != source.end


class Versions(NamedTuple):
    """What a session has of some documents' entries, by their `source.start`."""

    messages: Mapping[int, Latest]
    values: Mapping[int, e.SourceRange]
    """Where each title, and each response's usage, was last read."""

    def admit(self, entry: n.Entry, source: e.SourceRange, *, is_new: bool) -> bool:
        """Whether the entry changes anything. `is_new` means that no version has said the same."""
        if entry.type in ("message", "compaction") and (latest := self.messages.get(source.start)):
            return _corrects(latest, entry, source, is_new=is_new)
        # A value that the session had before applies again if its file has gone back to it.
        was = self.values.get(source.start)
        return is_new or bool(was and was.id == source.id and was.record != source.record)

    def corrected_by(self, entry: n.Entry, source: e.SourceRange) -> Latest | None:
        latest = self.messages.get(source.start) if entry.type == "message" else None
        return latest if latest and isinstance(latest.facts, e.MessageAppended) else None


NO_VERSIONS = Versions({}, {})


def is_from_document(entry: n.Entry) -> bool:
    return entry.source is not None and entry.source.generation == pieces.GENERATION


def message_claim(session_id: str, entry: n.Entry) -> Claim | None:
    """The claim that says, without a search, that the session has a version of this message."""
    if isinstance(entry, n.NewMessage | n.Compaction) and entry.source and is_from_document(entry):
        return Claim(session_id, f"~{entry.source.start}")
    return None


def is_value(entry: n.Entry) -> bool:
    """Whether the entry is a document's title or usage, which may return to an earlier value."""
    return entry.type in ("title", "usage") and is_from_document(entry)


def size_of(parts: Iterable[Part]) -> int:
    return sum(part.blob.size if part.blob else len(body_of(part)) for part in parts)


def _corrects(latest: Latest, entry: n.Entry, source: e.SourceRange, *, is_new: bool) -> bool:
    """Whether the entry replaces `latest`. `is_new` means that no earlier version said the same."""
    facts, was = latest.facts, latest.facts.source
    if was is None or was.record == source.record:
        return False
    if latest.is_unverified:
        return True
    if not (isinstance(entry, n.NewMessage) and isinstance(facts, e.MessageAppended)):
        return latest.has_moved(source)
    if was.id == source.id:
        return True
    # Another file may be an old copy, made while the message was still being written.
    calls = [part.call_id for part in entry.parts if part.type == "tool_call"]
    has_other_calls = len(calls) >= len(facts.calls) and calls != [it.id for it in facts.calls]
    is_fuller = size_of(entry.parts) >= latest.size or has_other_calls or latest.has_moved(source)
    return is_new and is_fuller and not entry.provisional


def corrected(latest: Latest, facts: dict[str, Any]) -> e.MessageCorrected:
    """Turns the facts of a new message into those of a correction, which counts nothing twice."""
    before = latest.facts
    if not isinstance(before, e.MessageAppended):
        raise TypeError(f"{before.type} cannot be corrected")
    # Two files may give one call different ids, so calls and results are matched by position.
    calls = [
        call.changed({"inherited": True}) if index < len(before.calls) else call
        for index, call in enumerate(facts["calls"])
    ]
    failures = sum(result.failed for result in before.results)
    results = []
    for result in facts["results"]:
        failures -= result.failed
        is_counted = result.failed and failures >= 0
        results.append(result.changed({"inherited": True}) if is_counted else result)
    if facts["inherited"] and not facts.get("counted_elsewhere"):
        # Its calls were found in the message's own earlier version, which does not make it a copy.
        facts = facts | {name: getattr(before, name) for name in _COPY_FACTS}
        calls = [call.changed({"inherited": True}) for call in calls]
    facts = facts | {"calls": calls, "results": results}
    return e.MessageCorrected(
        **facts,
        replaces=e.shown_at(before, latest.version),
        previous_version=latest.version,
        moved=latest.has_moved(facts["source"]),
        former_calls=[call.id for call in before.calls],
        former_results=len(before.results),
    )
