"""`minutebook mcp`"""

from typing import Annotated

from typer import Option

from minutebook.cli.common import client, resolve
from minutebook.domain import errors


def mcp(
    session: Annotated[
        str | None, Option(metavar="ID", help="Offer only the tools that read this session.")
    ] = None,
    allow_schedules: Annotated[
        bool, Option("--allow-schedules", help="Also offer the tools that manage schedules.")
    ] = False,
) -> None:
    """Be an MCP server, on standard input and output, for your sessions, memory and proposals."""
    from minutebook.mcp import servers

    if session is not None and allow_schedules:
        raise errors.InvalidArgument("Give --session or --allow-schedules, not both.")
    with client() as book:
        if session is None:
            servers.for_owner(book, allow_schedules=allow_schedules).serve()
        else:
            servers.for_session(book, resolve(book, session)).serve()
