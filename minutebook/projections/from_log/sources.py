"""The files that a session was imported from, read straight from its events."""

from minutebook.api.sessions import ReadSource, SourceFile, SourcePage, Sources
from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.domain.messages import Original
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log

_PIECE_OVERHEAD_BYTES = 128


def list_sources(log: Log, session: Session) -> Sources:
    marks = log.stream(session.id, types=[e.SourceAdvanced.type], sealed=False)
    latest = {it.facts_as(e.SourceAdvanced).source.id: (session.id, it.version) for it in marks}
    files = []
    for ref in sorted(latest.values()):
        event = log.fetch([ref])[ref]
        facts, content = event.facts, log.open(event)
        if isinstance(facts, e.SourceAdvanced) and isinstance(content, e.SourceContent):
            file = SourceFile(
                **content.model_dump(include={"name", "path", "head", "sha256", "tail_sha256"}),
                generation=facts.source.generation,
                size=facts.source.end,
                side_file=facts.side_file,
                version=event.version,
            )
            files.append(file)
    return Sources(sources=files)


def read_source(log: Log, session: Session, query: ReadSource) -> SourcePage:
    """Return a page of a file's original bytes: each record in order, then any trailing bytes."""
    mark = log.fetch([(session.id, query.version)]).get((session.id, query.version))
    if mark is None or not isinstance(mark.facts, e.SourceAdvanced):
        raise errors.NoOriginal
    file = (mark.facts.source.id, mark.facts.source.generation)
    originals: list[Original] = []
    size = 0
    records = (
        ()
        if mark.facts.side_file
        else log.stream(session.id, after=query.after, up_to=mark.version)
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


def _original(log: Log, event: Event) -> list[Original]:
    content = log.open(event, original=True)
    return [content.original] if content and content.original else []
