"""The claims that keep an import from bringing back what was redacted."""

from collections.abc import Iterable, Set

from minutebook.domain import entries as n
from minutebook.domain.events import Claim
from minutebook.domain.large_bodies import body_of
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import corrections, pieces, side_files, telemetry
from minutebook.domain.session.state import Session
from minutebook.domain.values import headline

_ECHO_CHARS = 150


def bar(session: Session, digest: str) -> Claim:
    """The claim that marks a record or an echo as redacted, so that no import brings it back."""
    return Claim(f"redacted:{session.id}", digest)


def echoes_of(texts: Iterable[str], naming: NameHasher) -> list[str]:
    """Digests the start of each text, so that a truncated or rewrapped copy has the same digest."""
    starts = (headline(text, _ECHO_CHARS) for text in texts)
    return [naming.for_stream("echo", start) for start in starts if start]


def echo_of_result(call_id: str) -> str:
    """What a record lists in `echoes` if it has this call's result, in whatever words."""
    return f"result of call {call_id}" if call_id else ""


def is_barred(session: Session, entry: n.Entry, naming: NameHasher, claimed: Set[Claim]) -> bool:
    """Whether an imported entry repeats something redacted. `claimed` covers its `bars_of`."""
    if not (session.has_redactions or _is_side_file(entry)):
        return False
    if entry.type == "state" and entry.summary and corrections.is_from_document(entry):
        return True  # It may hold the text of any message.
    # A redacted text may come back under another id, but a new message may repeat it.
    is_known = corrections.message_claim(session.id, entry) in claimed
    by_text = is_known or (entry.type == "message" and entry.provisional)
    return not claimed.isdisjoint(bars_of(session, entry, naming, by_text=by_text))


def bars_of(
    session: Session, entry: n.Entry, naming: NameHasher, *, by_text: bool = True
) -> list[Claim]:
    """The claims of which any one, if it is held, keeps the entry out of the session."""
    if entry.source and _is_side_file(entry):
        return [bar(session, side_files.digest_of(side_files.stem_of(entry.source.name), naming))]
    if not (session.has_redactions and entry.source):
        return []
    record = entry.source.record_id and naming.for_stream("record", entry.source.record_id)
    echoes = echoes_of(entry.echoes, naming) if isinstance(entry, n.HarnessEvent) else []
    tags = []
    if corrections.is_from_document(entry):
        tags = entry.tags if entry.type == "state" else [pieces.tag_of(entry.source.start)]
        if entry.type == "message" and by_text:
            bodies = (body for body in map(body_of, entry.parts) if isinstance(body, str))
            echoes = echoes_of(bodies, naming)
    if session.has_telemetry and entry.type == "message" and not telemetry.is_telemetry(entry):
        tags = [*tags, *telemetry.traces_of(entry.role, entry.parts, naming)]
    return [bar(session, digest) for digest in (record, *echoes, *tags) if digest]


def _is_side_file(entry: n.Entry) -> bool:
    """A subagent's erasure bars its side files in a parent that may have no redaction itself."""
    return entry.type == "source_mark" and entry.side_file
