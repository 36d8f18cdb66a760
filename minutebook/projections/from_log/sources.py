"""The files that a session was imported from, read straight from its events."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import islice

from minutebook.api.sources import (
    FoundSources,
    ReadSource,
    SessionSources,
    SourceFile,
    SourcePage,
    Sources,
)
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Claim, Event
from minutebook.domain.messages import Original
from minutebook.domain.session import collected, pieces
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log

_PIECE_OVERHEAD_BYTES = 128
_FILE_OVERHEAD_BYTES = 256
_MARKS_AT_ONCE = 64
"""How many `SourceAdvanced` events are loaded at once. Each can hold a whole side file."""


def list_sources(log: Log, caller: Caller, session: Session) -> Sources:
    return Sources(sources=_shown_to(caller, log, [session.id]).get(session.id, []))


def find_sources(log: Log, caller: Caller, keys: Sequence[str]) -> FoundSources:
    """Finds an owner's sessions by key. A deleted or erased session no longer has a key."""
    naming = log.owner_name_hasher(caller.owner)
    claims = [Claim(collected.keys_of(caller), naming.session_key(key) or "") for key in keys]
    holders = log.claims.holders(claims)
    sources = _shown_to(caller, log, set(holders.values()))
    found: list[SessionSources] = []
    size = 0
    for claim in claims:
        files = sources.get(session_id := holders.get(claim, ""), [])
        size += sum(len(file.name) + len(file.path) + _FILE_OVERHEAD_BYTES for file in files)
        if found and size > limits.PAGE_BYTES.value:
            break
        found.append(SessionSources(session_id=session_id, sources=files))
    return FoundSources(sessions=found)


def _shown_to(caller: Caller, log: Log, ids: Collection[str]) -> dict[str, list[SourceFile]]:
    """A collector is given no paths, and no reason to trust what was imported before it came."""
    files = _sources_of(log, ids)
    if caller.role != "collector":
        return files
    adopted = {it.stream_id: it.version for it in log.of_type(ids, e.SessionCollected.type)}
    shown: dict[str, list[SourceFile]] = {session_id: [] for session_id in files}
    for session_id, own in files.items():
        for file in map(SourceFile.without_path, own):
            if file.version > adopted.get(session_id, 0):
                shown[session_id].append(file)
            elif not file.side_file:
                shown[session_id].append(file.changed({"sha256": ""}))
    return shown


def _sources_of(log: Log, session_ids: Collection[str]) -> dict[str, list[SourceFile]]:
    """Maps each session's id to its imported files, with the least recently imported first.

    Each file is described by its latest `SourceAdvanced` event.
    """
    latest: dict[tuple[str, str, bool], int] = {}
    for mark in log.of_type(session_ids, e.SourceAdvanced.type):
        advanced = mark.facts_as(e.SourceAdvanced)
        file_id = (mark.stream_id, advanced.source.id, advanced.side_file)
        latest[file_id] = max(mark.version, latest.get(file_id, 0))
    refs = sorted((session_id, version) for (session_id, *_), version in latest.items())
    log.keys.get_many({id_ for id_, _ in refs})  # Caches them with one query.
    files: dict[str, list[SourceFile]] = {}
    for start in range(0, len(refs), _MARKS_AT_ONCE):
        for event in log.fetch(refs[start : start + _MARKS_AT_ONCE]).values():
            facts, content = event.facts, log.open(event)
            if isinstance(facts, e.SourceAdvanced) and isinstance(content, e.SourceContent):
                file = SourceFile(
                    name=content.name,
                    path=content.path,
                    generation=facts.source.generation,
                    size=facts.source.end,
                    sha256=content.sha256,
                    head=content.head,
                    side_file=facts.side_file,
                    version=event.version,
                    tail_sha256=content.tail_sha256,
                )
                files.setdefault(event.stream_id, []).append(file)
    return files


def read_source(log: Log, session: Session, query: ReadSource) -> SourcePage:
    """Return a page of a file's original bytes: each record in order, then any trailing bytes."""
    mark = log.fetch([(session.id, query.version)]).get((session.id, query.version))
    if mark is None or not isinstance(mark.facts, e.SourceAdvanced):
        raise errors.NoOriginal
    content = log.open(mark)
    if isinstance(content, e.SourceContent) and content.head == pieces.HEAD:
        return _read_pieces(log, session, mark.version, content.sha256, query.after)
    file = (mark.facts.source.id, mark.facts.source.generation)
    originals: list[Original] = []
    size = 0
    adopted = session.adopted_version or 0
    # A collector sends each file anew, so no event from before its adoption is a part of that file.
    after = max(query.after, adopted) if adopted < mark.version else query.after
    records = (
        () if mark.facts.side_file else log.stream(session.id, after=after, up_to=mark.version)
    )
    for event in records:
        source = event.facts.source if isinstance(event.facts, e.SessionFacts) else None
        if source and (source.id, source.generation) == file and event.type != mark.type:
            for original in _original(log, event):
                originals.append(original)
                size += len(original.data) + _PIECE_OVERHEAD_BYTES * (1 + len(original.splices))
        if size > limits.PAGE_BYTES.value:
            return SourcePage(originals=originals, next_after=event.version)
    return SourcePage(originals=originals + _original(log, mark))


def _read_pieces(log: Log, session: Session, up_to: int, sha256: str, after: int) -> SourcePage:
    """Returns a page of a document. Here `after` counts the pieces and indexes already passed."""
    naming = log.name_hasher(session)
    versions = {
        source.record: event.version
        for event in log.stream(session.id, up_to=up_to, types=[e.StateRecorded.type], sealed=False)
        if (source := event.facts_as(e.StateRecorded).source)
    }

    @cache
    def piece(record_id: str) -> list[Original]:
        ids = (collected.uncontested_id(record_id, naming), record_id)
        version = next(
            filter(None, (versions.get(naming.for_stream("record", it)) for it in ids)), 0
        )
        events = log.fetch([(session.id, version)] if version else [])
        return [original for event in events.values() for original in _original(log, event)]

    listed = pieces.listed(sha256, lambda id_: b"".join(it.data for it in piece(id_)))
    originals: list[Original] = []
    size = 0
    for number, record_id in enumerate(islice(listed, limits.DOCUMENT_TOKENS.value), start=1):
        if number > after and not pieces.is_index(record_id):
            originals += piece(record_id)
            for original in piece(record_id):
                size += len(original.data) + _PIECE_OVERHEAD_BYTES * (1 + len(original.splices))
            if size > limits.PAGE_BYTES.value:
                return SourcePage(originals=originals, next_after=number)
    return SourcePage(originals=originals)


def _original(log: Log, event: Event) -> list[Original]:
    content = log.open(event, original=True)
    return [content.original] if content and content.original else []
