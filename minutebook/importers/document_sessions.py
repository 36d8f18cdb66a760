"""The two cases in which a document's key does not say which session it belongs in."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from minutebook.api.sessions import SessionRow
from minutebook.api.sources import SessionSources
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
    """Gives the reading a key of its own if another file's session has the key that it wants.

    A file that differs from the other is known by its path. One that is equal, but is of another
    trial, is known by that trial's name, so that a copy of its folder is still recognised.
    """
    form, documents = document.format, reading.parsed.documents
    if not form.shares_keys:
        return
    key, path = reading.session.get("key") or "", well_formed(str(document.path))
    trial = form.trial_name(Path(path), documents)
    shared, by_path, by_trial = book.find_sources(
        [key, key + suffix_for(path), key + suffix_for(trial)]
    )

    def was_read(stored: SessionSources) -> bool:
        return any(it.was_read_at(path) for it in stored.sources)

    def original(stored: SessionSources) -> bytes:
        return b"".join(book.read_source(stored.session_id, stored.sources[-1]))

    def differs(stored: SessionSources) -> bool:
        if not stored.sources or any(it.sha256 == reading.sha256 for it in stored.sources):
            return False
        if stored.sources[-1].path_sha256:
            return True  # A collector cannot read the other file to compare the two.
        # A redacted original may no longer parse. Only the same session would keep the text out.
        with suppress(NotATranscript):
            return not form.is_same_session(parse(original(stored)).documents, documents)
        return False

    def is_of_another_trial() -> bool:
        """It is taken for a copy if the first file has gone or has had a part redacted."""
        first = Path(shared.sources[0].path)
        is_beside = form.trial_name(first, documents) not in ("", trial) and first.exists()
        return is_beside and sha256(original(shared)).hexdigest() == shared.sources[-1].sha256

    if by_path.session_id:
        reading.set_apart(path)
    elif was_read(shared):
        return
    elif by_trial.session_id and (was_read(by_trial) or not differs(by_trial)):
        reading.set_apart(trial)
    elif differs(shared):
        reading.set_apart(path)
    elif trial and shared.sources and is_of_another_trial():
        reading.set_apart(path if by_trial.session_id else trial)
