"""Chooses each MCP server's tools. No tool can decide a proposal, approve a request or erase."""

from functools import partial

from minutebook.client import ids
from minutebook.client.blocking import Client
from minutebook.mcp import list_sessions, memory, messages, proposals, schedules, scores, sessions
from minutebook.mcp.server import Server


def for_session(book: Client, session_id: str) -> Server:
    """Serve read-only tools for one session, which is all that `minutebook debug` may use."""
    return Server([*sessions.tools(book), *messages.tools(book)], {"session_id": session_id})


def for_owner(book: Client, *, allow_schedules: bool = False) -> Server:
    """Serve the tools for all of an owner's data.

    Create `book` with `latest=True`. Otherwise, after its first write, its reads may miss what
    other processes have written.
    """
    groups = [list_sessions, sessions, messages, memory, proposals, scores]
    if allow_schedules:
        groups.append(schedules)
    return Server(
        (tool for group in groups for tool in group.tools(book)),
        session_id=partial(ids.session_id, book),
    )
