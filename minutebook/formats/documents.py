"""The base class of formats whose files are read whole, because they change in place.

A file is one JSON document, or one on each line. A format maps the file as it is now, and need not
know what an earlier import saw: the importer works out what is new and what was corrected.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence, Set
from pathlib import Path, PurePath
from typing import ClassVar, NamedTuple, Protocol

from minutebook.api.options import NewSession
from minutebook.formats.lines import Json


class Derived(NamedTuple):
    """An entry as a dict, and the records that it was read from.

    A message needs an `id` that stays the same as the file changes. Unless it has a `parent_id`, it
    follows the previous message. `occurred_at` defaults to that of the previous entry.

    `records` are the very objects that `read` was given: whole documents, or items that
    `record_paths` names. Redacting a message removes those records from the stored original, and
    also any other record that has one of the message's texts as a string of its own.
    """

    entry: Json
    records: Sequence[Json] = ()
    child: NewSession | None = None
    """The subagent's session, if the entry belongs to a subagent inside the file."""


class Conversation(NamedTuple):
    session: NewSession
    """It needs a `key`. By default, its harness is the format's."""
    entries: Iterable[Derived]
    problems: Sequence[str] = ()
    """What the import should report about damaged records."""
    is_provisional: bool = False
    """Whether a fuller file of the session may exist. If so, this one does not correct that one."""


class Exported(NamedTuple):
    """The session, at a version, that Minutebook wrote a file from."""

    session_id: str
    version: int


class DocumentFormat(ABC):
    """Maps a whole file to entries. The result must depend only on the file's name and content."""

    harness: ClassVar[str]
    record_paths: ClassVar[tuple[str, ...]] = ()
    """Where a document has its records, such as `steps.*`. `*` means every item or member.

    Each record is stored separately, so one that has not changed is not stored again.
    """
    shares_keys: ClassVar[bool] = False
    """Whether two different sessions may get the same key. If so, write `is_same_session`."""

    @staticmethod
    @abstractmethod
    def recognises(document: Json) -> bool:
        """Whether the document is one that only this format writes."""

    @classmethod
    @abstractmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        """Maps the documents of one session. Raises `InvalidArgument` if they make no sense."""

    @classmethod
    def split(cls, documents: list[Json]) -> dict[str, list[Json]]:
        """Divides a file that holds several sessions into each session's documents, by its id.

        Each session then keeps its own documents as its original, one a line, and `read` is given
        only those. With fewer than two sessions, the file is read and kept whole.
        """
        return {}

    @classmethod
    def join(cls, document: Json, others: list[Json]) -> Json | None:
        """Makes one document of a session's file and its side files, if it is spread over them."""
        return None

    @staticmethod
    def is_same_session(stored: list[Json], documents: list[Json]) -> bool:
        """Compares two files that have one key. If they differ, the later gets its own session."""
        return True

    @staticmethod
    def trial_name(path: PurePath, documents: list[Json]) -> str:
        """If nothing in the file tells it from another session's, a name in its path that does."""
        return ""

    @classmethod
    def exported_from(cls, documents: list[Json]) -> Exported | None:
        """If Minutebook wrote the file, it is not imported beside the session that it shows."""
        return None

    @staticmethod
    def identity(record: Json) -> object:
        """What stays the same when a record is edited. None means its position in the file."""
        return record.get("id")


class Query(Protocol):
    """Runs SQL on a database, and returns each row as a dict."""

    def __call__(self, sql: str, *values: str) -> list[Json]: ...


class DatabaseFormat(DocumentFormat):
    """A format that can also take its documents out of an SQLite database.

    Only those documents are stored, so they must hold nothing but the conversation.
    """

    @staticmethod
    @abstractmethod
    def recognises_tables(tables: Set[str]) -> bool:
        """Whether a database with these tables is this format's."""

    @classmethod
    @abstractmethod
    def conversations(cls, query: Query) -> dict[str, object]:
        """Maps each conversation's id to a small value that changes whenever its rows do."""

    @classmethod
    @abstractmethod
    def document(cls, query: Query, conversation_id: str) -> Json | None:
        """Returns a document that `recognises` accepts, or None if the conversation is empty."""


class Document(NamedTuple):
    """A file that a `DocumentFormat` has recognised."""

    path: Path
    format: type[DocumentFormat]
