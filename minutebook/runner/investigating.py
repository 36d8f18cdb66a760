"""The one MCP server that an investigation's agent gets."""

import sys
from pathlib import Path

from minutebook.client import tls
from minutebook.client.discovery import running_server
from minutebook.client.settings import ClientSettings
from minutebook.runner.agent import AgentFailed
from minutebook.runner.frames import Json
from minutebook.runner.settings import McpServer
from minutebook.wire.running import Assignment

_FILES = ("tls_ca_file", "client_cert_file", "client_key_file")


def server_for(assignment: Assignment, settings: ClientSettings, folder: Path) -> Json:
    """It reaches a gateway as the runner does, but with the run's credential and an empty home."""
    given: dict[str, object] = {name: tls.path_of(settings, name) for name in _FILES}
    given |= settings.model_dump(include={"server", "tls", "tls_server_name", "allow_plaintext"})
    if not settings.server:
        if not (running := running_server(settings.home)):
            said = "An investigation reads through a gateway; give this runner the setting server."
            raise AgentFailed("unsupported", said, retryable=False)
        name = settings.tls_server_name or running.tls_server_name
        given |= {"server": running.server, "tls": running.tls, "tls_server_name": name}
    given |= {"token": assignment.credential, "home": folder}
    variables = {
        f"MINUTEBOOK_{name.upper()}": str(it) for name, it in given.items() if it is not None
    }
    target = assignment.session.parent_id or ""
    command = [sys.executable, "-P", "-m", "minutebook", "mcp", "--session", target]
    return McpServer(command=command, env=["PYTHONPATH"], set_env=variables).for_agent("minutebook")
