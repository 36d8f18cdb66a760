"""The method that searches sessions."""

from datetime import datetime
from typing import Annotated

from pydantic import computed_field

from minutebook.api.access import READ
from minutebook.api.base import Query, RowsPage
from minutebook.api.declarations import GET, ClientCall
from minutebook.api.sessions import SESSIONS
from minutebook.domain import limits
from minutebook.domain.values import Model, Name, Text, at_most


class Search(Query):
    text: Annotated[Text, at_most(limits.QUERY_CHARS)] = ""
    """The words to search for. Every word must occur, and no word is an operator."""
    session_id: Name = ""
    """If given, only this session is searched."""
    page_size: RowsPage = limits.DEFAULT_PAGE_SIZE
    page_token: Name = ""
    owner: Name = ""
    """The id of another owner to act for, if the caller's role allows that."""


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
    """What matched: title, file, tool_call, or the role of the message. Under a legal hold it can
    also be former_title or former_text.
    """
    fragments: list[Fragment] = []
    occurred_at: datetime
    deleted: bool = False
    """Whether the session is deleted, but kept because it is collected or under a legal hold."""
    collected: bool = False

    @computed_field  # type: ignore[prop-decorator]
    @property
    def snippet(self) -> str:
        return "".join(fragment.text for fragment in self.fragments)


class SearchPage(Model):
    hits: list[SearchHit] = []
    next_page_token: str = ""


SEARCH = SESSIONS.method(
    Search,
    SearchPage,
    GET("/search"),
    doc="Searches messages, tool calls and titles. It ranks the newest 1,000 matches, then the "
    "next 1,000, and so on. Every word of the text must occur, and no word is an operator.",
    access=READ,
    target="session_id",
    agent_grant="one_session",
    client=[
        ClientCall("search_page", positional=["text"]),
        ClientCall(positional=["text"], each="hits", page_size=limits.DEFAULT_PAGE_SIZE),
    ],
)
