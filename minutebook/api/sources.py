"""Methods that import sessions, and that store and read their files and blobs."""

import hashlib
from datetime import datetime
from typing import Annotated

from minutebook.api.access import COLLECT, EXPORT, READ, READ_BY_ID, with_collectors
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import BY_HAND, GET, POST, PUT, ClientCall
from minutebook.api.sessions import SESSIONS
from minutebook.domain import limits
from minutebook.domain.messages import Blob, Original
from minutebook.domain.session.commands import ImportSessions
from minutebook.domain.values import Count, Model, Name, at_most


class GetBlobChunk(Model):
    session_id: Name
    blob: Blob
    number: Count = 0
    """The number of the chunk, counting from 0."""


class PutBlobChunk(GetBlobChunk):
    data: bytes = b""


class BlobProgress(Model):
    complete: bool = False
    """Whether the session has the whole blob. If so, the remaining chunks need not be sent."""


class BlobChunk(Model):
    data: bytes = b""


class ListSources(Model):
    session_id: Name


class SourceFile(Model):
    """The latest generation of an imported file."""

    name: str
    path: str = ""
    """Where the file was read. A collector is given only `path_sha256`."""
    generation: int
    size: int = 0
    """The number of bytes imported, not counting an incomplete last line."""
    sha256: str
    """The SHA-256 of the imported bytes. For a collector it is empty if the session's owner
    imported them, so that the collector sends the file again.
    """
    head: str = ""
    side_file: bool = False
    version: int
    """The version of the event that recorded this state of the file."""
    tail_sha256: str = ""
    """The SHA-256 of the incomplete last line, or of no bytes if the file has no such line."""
    path_sha256: str = ""
    """For a collector, the SHA-256 of the path."""

    def without_path(self) -> "SourceFile":
        return self.changed({"path": "", "path_sha256": _sha256(self.path)})

    def was_read_at(self, path: str) -> bool:
        return self.path_sha256 == _sha256(path) if self.path_sha256 else self.path == path


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


class Sources(Model):
    sources: list[SourceFile] = []
    """The imported files, with the most recently imported last."""


class FindSources(Model):
    keys: Annotated[list[Name], at_most(limits.SOURCE_KEYS)] = []
    """The keys of the caller's own sessions."""


class SessionSources(Model):
    session_id: str = ""
    """It is empty if no session has the key."""
    sources: list[SourceFile] = []
    """The imported files, with the most recently imported last."""


class FoundSources(Model):
    sessions: list[SessionSources] = []
    """One for each key, in order. If the reply would be too large, the last keys are left out."""


class ImportedSessions(Model):
    session_ids: list[str] = []
    """The id of each new session, in order. It is empty for a session that was left out."""
    token: str = ""


class ListSilentRuns(Query):
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""


class SilentRun(Model):
    session_id: str
    version: int
    updated_at: datetime


class SilentRunPage(Model):
    runs: list[SilentRun] = []
    next_page_token: str = ""


class ReadSource(Model):
    session_id: Name
    version: Count
    """The `version` of the SourceFile to read."""
    after: Count = 0
    """The next_after of the previous page."""


class SourcePage(Model):
    originals: list[Original] = []
    next_after: int | None = None
    """The value to pass as `after` for the next page. It is absent on the last page."""


PUT_BLOB_CHUNK = SESSIONS.method(
    PutBlobChunk,
    BlobProgress,
    PUT("/sessions/{session_id}/blobs/{sha256}/{size}/{number}"),
    doc="Uploads 1 MiB of a blob. Upload the whole blob before the append that refers to it.",
    access=COLLECT,
    target="session_id",
    audits_reply=False,
    client=BY_HAND,
)

GET_BLOB_CHUNK = SESSIONS.method(
    GetBlobChunk,
    BlobChunk,
    GET("/sessions/{session_id}/blobs/{sha256}/{size}/{number}"),
    doc="Downloads 1 MiB of a blob.",
    access=READ_BY_ID,
    target="session_id",
    agent_grant="one_session",
    client=BY_HAND,
)

LIST_SOURCES = SESSIONS.method(
    ListSources,
    Sources,
    GET("/sessions/{session_id}/sources"),
    doc="Lists the files that a session was imported from, with the most recently imported last.",
    access=with_collectors(READ),
    target="session_id",
    client=ClientCall("sources", gives="sources"),
)

FIND_SOURCES = SESSIONS.method(
    FindSources,
    FoundSources,
    GET("/imports"),
    doc="Finds many of the caller's sessions by key, and lists the files that each was imported "
    "from.",
    access=with_collectors(READ),
    target=None,
    client=ClientCall(positional=["keys"], gives="sessions"),
)

IMPORT_SESSIONS = SESSIONS.method(
    ImportSessions,
    ImportedSessions,
    POST("/imports"),
    doc="Creates many sessions, each with its first imported entries, in one commit. It leaves "
    "out a session whose key is in use, and one that was erased or whose parent was.",
    access=COLLECT,
    target=None,
    audits_reply=False,
    client=ClientCall(positional=["sessions"], gives="session_ids"),
)

LIST_SILENT_RUNS = SESSIONS.method(
    ListSilentRuns,
    SilentRunPage,
    GET("/imports/silent-runs"),
    doc="Lists the caller's imported runs that have long been silent and have no end, so that an "
    "importer can end those whose files it has read.",
    access=with_collectors(READ),
    target=None,
    client=ClientCall("silent_runs", each="runs"),
)

READ_SOURCE = SESSIONS.method(
    ReadSource,
    SourcePage,
    GET("/sessions/{session_id}/sources/{version}"),
    doc="Returns a page of an imported file's original bytes.",
    access=EXPORT,
    target="session_id",
    client=BY_HAND,
)
