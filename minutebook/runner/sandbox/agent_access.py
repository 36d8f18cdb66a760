"""How `minutebook` finds its server inside an agent, and what the run's credential lets it do."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from minutebook.api.runners import Assignment
from minutebook.connections.settings import FILE_NAME, RUN_TOKEN_FILE
from minutebook.domain.runs.credentials import SESSION_ID, WIDE_GRANTS, credential
from minutebook.runner.settings import McpServer

_OWN_COMMAND = re.compile(
    r"(?:^|[ /])minutebook(?:\s+(?:--json|--(?:home|server)[= ].+?))*\s+((?:mcp|playback)\b.*)"
)


def investigation_server(target_id: str) -> McpServer:
    """The one MCP server that an investigation's agent gets."""
    command = [sys.executable, "-P", "-m", "minutebook", "mcp", "--session", target_id]
    return McpServer(command=command, env=["PYTHONPATH"])


def own_arguments(command: Sequence[str]) -> list[str]:
    """The words from `mcp` or `playback` on, where a command runs that one of Minutebook's.

    It may be within a shell's quotes.
    """
    found = _OWN_COMMAND.search(" ".join(command))
    return found[1].split() if found else []


def token_for(assignment: Assignment, commands: Iterable[Sequence[str]]) -> str:
    """It allows what the operator's own commands for this run need, and no more."""
    wanted = [grant for command in commands if (grant := _grant_for(own_arguments(command)))]
    wide = [grant for grant in WIDE_GRANTS if grant in wanted]
    if assignment.credential and not wide:
        return assignment.credential
    grant = [*reversed(wide), *wanted, assignment.session.id][0]
    return credential(assignment.credential_key, assignment.session.id, grant)


def hand_over(folder: Path, server: str, token: str) -> None:
    """Makes the folder a home whose settings lead to the server, so that no store is made there."""
    settings = f"server = {json.dumps(server)}\ntoken_file = {json.dumps(str(RUN_TOKEN_FILE))}\n"
    folder.mkdir(0o700, exist_ok=True)
    for name, text in (FILE_NAME, settings), (RUN_TOKEN_FILE, token):
        (draft := folder / "draft").write_text(text, "utf-8")
        draft.replace(folder / name)


def _grant_for(arguments: list[str]) -> str | None:
    if not arguments:
        return None
    if arguments[0] == "playback":
        return "sessions"  # It has to find the recording by a part of its id, and its ancestors.
    for flag, value in pairwise(" ".join(arguments).replace("=", " ").split()):
        if flag == "--session":
            return value if SESSION_ID.fullmatch(value) else None
    return "schedules" if "--allow-schedules" in arguments else "memory"
