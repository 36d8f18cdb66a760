"""Which tools are on offer. None decides a proposal, answers an approval or erases."""

from functools import partial

from minutebook.client import ids
from minutebook.client.blocking import Client
from minutebook.mcp import inventory, memory, messages, proposals, schedules, sessions
from minutebook.mcp.server import Server


def for_session(book: Client, session_id: str) -> Server:
    """An investigation's credential allows the calls that these make, and no others."""
    return Server([*sessions.tools(book), *messages.tools(book)], {"session_id": session_id})


def for_owner(book: Client, *, allow_schedules: bool = False) -> Server:
    """`book` needs `latest`, or after one write it may no longer see those of other processes."""
    groups = [inventory, sessions, messages, memory, proposals]
    if allow_schedules:
        groups.append(schedules)
    return Server(
        (tool for group in groups for tool in group.tools(book)),
        session_id=partial(ids.session_id, book),
    )
