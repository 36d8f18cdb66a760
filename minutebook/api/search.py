"""The method that searches sessions."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import computed_field

from minutebook.api.access import READ_ACROSS_TENANT
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import GET, ClientCall
from minutebook.api.names import OwnerName
from minutebook.api.sessions import SESSIONS
from minutebook.domain import limits
from minutebook.domain.values import Instant, Model, Name, Text, at_most

Within = Literal["prompt", "answer", "reasoning", "tool_input", "tool_result", "original"]


class Search(Query):
    text: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """The words to search for. Every word must occur, and no word is an operator. With `regex`,
    it is a regular expression.
    """
    session_id: Name = ""
    """If given, only this session is searched, with what it inherits as a fork."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    owner: Name = ""
    """Another owner's id, or * for the whole tenant, if the caller's role allows that."""
    within: Annotated[list[Within], at_most(limits.FILTER_VALUES)] = []
    """Where to look. By default it is every message, title and side file of text, but not
    `original`, which is the stored bytes that the messages were read from.
    """
    since: Instant | None = None
    """Bounds on the message's own time: since is included and until is not."""
    until: Instant | None = None
    regex: bool = False
    """Whether the text is a regular expression in RE2's syntax."""
    labels: Annotated[dict[Name, Name], at_most(limits.LABELS)] = {}
    """Selects the sessions that have all of these labels. An empty value matches any value."""
    copies: bool = False
    """Whether to find a message in each session that has a copy of it, as a resumed one does."""

    @property
    def reads_the_log(self) -> bool:
        """Whether it is a search that the index cannot answer."""
        return self.regex or "original" in self.within


class Fragment(Model):
    """A piece of a snippet, and whether it matched the search."""

    text: str = ""
    matched: bool = False


class SearchHit(Model):
    session_id: str
    title: str = ""
    version: int
    message_id: str | None = None
    kind: str
    """What matched: title, file, original, summary, tool_call, or the role of the message. Under a
    legal hold it can also be former_title or former_text.
    """
    fragments: list[Fragment] = []
    occurred_at: datetime
    deleted: bool = False
    """Whether the session is deleted, but kept because it is collected or under a legal hold."""
    collected: bool = False
    owner: str = ""
    owner_name: OwnerName = None
    position: int = 0
    inherited_by: str | None = None
    """If the message was found through a fork that inherits it, that fork's id. `session_id` and
    `version` say where the message is stored, and the title and the marks are the fork's.
    """

    @computed_field  # type: ignore[prop-decorator]
    @property
    def snippet(self) -> str:
        return "".join(fragment.text for fragment in self.fragments)


class SearchPage(Model):
    hits: list[SearchHit] = []
    next_page_token: str = ""
    """A page may be short or empty. The search is over only when this is empty."""
    progress: float | None = None
    """For a regular expression or a search of originals, the share of the log that has been read
    so far, from 0 to 1.
    """


SEARCH = SESSIONS.method(
    Search,
    SearchPage,
    GET("/search"),
    doc="Searches messages, tool calls and titles for words or a regular expression. One owner's "
    "words are ranked 1,000 matches at a time, and other hits come newest first.",
    access=READ_ACROSS_TENANT,
    target="session_id",
    agent_grant="one_session",
    client=[
        ClientCall("search_page", positional=["text"]),
        ClientCall(positional=["text"], each="hits", page_size=limits.DEFAULT_PAGE_SIZE),
    ],
)
