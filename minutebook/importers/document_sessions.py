"""The two cases in which a document's key does not say which session it belongs in."""

from contextlib import suppress

from minutebook.api.sessions import SessionRow
from minutebook.client.blocking import Client
from minutebook.domain import errors
from minutebook.domain.values import well_formed
from minutebook.formats.document_parser import parse
from minutebook.formats.document_reader import DocumentReading, suffix_for
from minutebook.formats.documents import Document
from minutebook.formats.lines import NotATranscript


def exported_session(
    book: Client, document: Document, reading: DocumentReading
) -> SessionRow | None:
    """The session that Minutebook exported the file from, if it is here and has all of the file."""
    if origin := document.format.exported_from(reading.parsed.documents):
        with suppress(errors.SessionNotFound, errors.AmbiguousId, errors.PermissionDenied):
            session = book.get_session(origin.session_id)
            if session.id == origin.session_id and session.version >= origin.version:
                return session
    return None


def set_apart_if_another(book: Client, document: Document, reading: DocumentReading) -> None:
    """Gives the reading a key of its own if another file's session has the key that it wants."""
    if not document.format.shares_keys:
        return
    key, path = reading.session.get("key") or "", well_formed(str(document.path))
    shared, apart = book.find_sources([key, key + suffix_for(path)])
    is_known = any(it.sha256 == reading.sha256 or it.was_read_at(path) for it in shared.sources)
    is_new = bool(shared.sources) and not (is_known or apart.session_id)
    if is_new and shared.sources[-1].path_sha256:
        reading.set_apart(path)  # A collector cannot read the other file to compare the two.
    elif is_new:
        stored = b"".join(book.read_source(shared.session_id, shared.sources[-1]))
        # A redacted original no longer parses. Only the same session would keep the text out.
        with suppress(NotATranscript):
            if not document.format.is_same_session(
                parse(stored).documents, reading.parsed.documents
            ):
                reading.set_apart(path)
    elif apart.session_id:
        reading.set_apart(path)
