"""Where each known agent keeps its transcripts, on Linux and macOS.

An agent's folder also holds its settings, credentials and logs, and some of those are JSON lines
too. So each folder comes with the patterns that select its transcripts, and nothing else is opened.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from minutebook.client.folder_variables import folder_in
from minutebook.importers.files import Found, discover

VARIABLES = (
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COPILOT_HOME",
    "CURSOR_CONFIG_DIR",
    "CURSOR_DATA_DIR",
    "GEMINI_CLI_HOME",
    "OPENCODE_DB",
    "PI_CODING_AGENT_DIR",
    "PI_CODING_AGENT_SESSION_DIR",
    "VSCODE_APPDATA",
    "VSCODE_PORTABLE",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
)
"""The environment variables, other than `HOME`, that move an agent's folder."""

_LINES = (".jsonl", ".jsonl.zst")
_JSON = (".json", ".jsonl")
_VS_CODE_BUILDS = ("Code", "Code - Insiders", "Code - OSS", "VSCodium")
_VS_CODE_SERVERS = (".vscode-server", ".vscode-server-insiders")


class AgentFolder(NamedTuple):
    agent: str
    """The agent's name, as its sessions have it in `harness`."""
    path: Path
    """The folder, or the file if a variable names the agent's database."""
    suffixes: tuple[str, ...]
    """How the name of a transcript ends."""
    patterns: tuple[str, ...] = ()
    """Globs for the files and subfolders to look at. With none, the whole of `path` is searched."""

    def discover(self) -> list[Found]:
        """Lists the transcripts that are here now, with their side files, as `discover` does."""
        inside = [path for pattern in self.patterns for path in sorted(self.path.glob(pattern))]
        found = discover(inside if self.patterns else [self.path])
        for item in found:
            item.named = False  # The user did not choose it, so it need not be a transcript.
        return [it for it in found if it.failed or it.path.name.lower().endswith(self.suffixes)]


def agent_folders(environ: Mapping[str, str] = os.environ) -> list[AgentFolder]:
    """The known folders that exist now. One that is reached by two paths is listed once."""
    existing: dict[tuple[str, str], AgentFolder] = {}
    for folder in known_folders(environ):
        if os.path.exists(folder.path):
            existing.setdefault((folder.agent, os.path.realpath(folder.path)), folder)
    return list(existing.values())


def discover_all(folders: Iterable[AgentFolder]) -> list[Found]:
    """Lists each transcript in the folders once."""
    return list({it.path: it for folder in folders for it in folder.discover()}.values())


def known_folders(environ: Mapping[str, str] = os.environ) -> Iterator[AgentFolder]:
    """Every place where a known agent would keep transcripts, whether or not it exists.

    A variable replaces the default that it moves, as it does for the agent itself. The places of
    both systems are always given, because a home folder may have been copied from the other.
    """
    home = Path(environ.get("HOME") or Path.home())

    def moved(variable: str, below: str = "") -> list[Path]:
        return [folder / below] if (folder := folder_in(environ, variable)) else []

    [config] = moved("XDG_CONFIG_HOME") or [home / ".config"]
    [data] = moved("XDG_DATA_HOME") or [home / ".local/share"]
    applications = [config, home / "Library/Application Support"]

    for root in moved("CLAUDE_CONFIG_DIR") or [home / ".claude", config / "claude"]:
        yield AgentFolder("claude-code", root / "projects", _LINES)

    [root] = moved("CODEX_HOME") or [home / ".codex"]
    yield AgentFolder("codex", root / "archived_sessions", _LINES)
    yield AgentFolder("codex", root / "sessions", _LINES)

    [root] = moved("PI_CODING_AGENT_DIR") or [home / ".pi/agent"]
    [root] = moved("PI_CODING_AGENT_SESSION_DIR") or [root / "sessions"]
    yield AgentFolder("pi", root, _LINES)

    [root] = moved("GEMINI_CLI_HOME") or [home]
    yield AgentFolder("gemini-cli", root / ".gemini/tmp", _JSON, ("*/chats",))

    [root] = moved("COPILOT_HOME") or [home / ".copilot"]
    yield AgentFolder("copilot-cli", root / "session-state", _LINES, ("*.jsonl", "*/events.jsonl"))

    editors = moved("VSCODE_PORTABLE", "user-data") or [
        *(
            it / build
            for it in moved("VSCODE_APPDATA") or applications
            for build in _VS_CODE_BUILDS
        ),
        *(home / server / "data" for server in _VS_CODE_SERVERS),
        home / ".var/app/com.visualstudio.code/config/Code",
    ]
    chats = ("workspaceStorage/*/chatSessions", "globalStorage/emptyWindowChatSessions")
    for root in editors:
        yield AgentFolder("vscode-chat", root / "User", _JSON, chats)

    # The databases have more of a conversation than its transcript has, so they come first.
    for root in applications:
        yield AgentFolder(
            "cursor", root / "Cursor/User/globalStorage", (".vscdb",), ("state.vscdb",)
        )
    for root in moved("CURSOR_CONFIG_DIR") or [home / ".cursor", config / "cursor"]:
        yield AgentFolder("cursor", root / "chats", (".db",), ("*/*/store.db",))
    [root] = moved("CURSOR_DATA_DIR") or [home / ".cursor"]
    yield AgentFolder("cursor", root / "projects", _LINES, ("*/agent-transcripts",))

    for database in moved("OPENCODE_DB"):
        yield AgentFolder("opencode", database, (database.name.lower(),))
    if not moved("OPENCODE_DB"):
        yield AgentFolder("opencode", data / "opencode", (".db",), ("opencode*.db",))
    sessions = ("session/*/ses_*.json",)
    for root in [data / "opencode/storage", *sorted(data.glob("opencode/project/*/storage"))]:
        yield AgentFolder("opencode", root, (".json",), sessions)
