"""What an operator lets runs use. A caller only ever gives the names."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from minutebook.client.settings import ClientSettings
from minutebook.domain import limits
from minutebook.domain.running import Mode
from minutebook.domain.values import Identifier, Model, at_most

_EVERY_AGENT_GETS = ("PATH", "HOME", "USER", "SHELL", "LANG", "LC_ALL", "TZ", "TMPDIR")
Seconds = Annotated[float, Field(gt=0, le=7 * 86_400)]


class _WithEnvironment(Model):
    env: list[str] = []
    """The runner's variables that are passed on."""
    set_env: dict[str, str] = Field(default={}, repr=False)

    def environment(self, *also: str) -> dict[str, str]:
        allowed = [name for name in (*also, *self.env) if name in os.environ]
        return {name: os.environ[name] for name in allowed} | self.set_env


class HarnessSettings(_WithEnvironment):
    command: Annotated[list[str], Field(min_length=1)]
    concurrency: Annotated[int, Field(ge=1, le=256)] = 4
    mcp_servers: list[str] = []
    modes: dict[Mode, str] = {}
    """The agent's own ids, where its names do not give them away."""
    compact: bool | None = None
    """Whether `/compact` works, if the agent's list of commands is wrong about that."""
    start_seconds: Seconds = 60
    silence_seconds: Seconds = 900
    stop_seconds: Annotated[float, Field(gt=0, le=limits.STOP_SECONDS.value // 2)] = 5

    def environment(self, *also: str) -> dict[str, str]:
        return super().environment(*_EVERY_AGENT_GETS, *also)


class WorkspaceSettings(Model):
    path: Path
    worktree: bool = False
    id: Identifier | None = None
    """Runners that give the same id have the very same folder, as on a shared volume."""


class McpServer(_WithEnvironment):
    command: list[str] = []
    url: str = ""
    headers: dict[str, str] = Field(default={}, repr=False)

    @model_validator(mode="after")
    def _one_transport(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either a command or a url")
        return self

    def for_agent(self, name: str) -> dict[str, Any]:
        def pairs(mapping: dict[str, str]) -> list[dict[str, str]]:
            return [{"name": key, "value": value} for key, value in mapping.items()]

        if self.url:
            return {"type": "http", "name": name, "url": self.url, "headers": pairs(self.headers)}
        program, *arguments = self.command
        variables = pairs(self.environment())
        return {"name": name, "command": program, "args": arguments, "env": variables}


class RunnerSettings(ClientSettings):
    mcp_servers: dict[Identifier, McpServer] = Field(
        {}, description="The MCP servers that harnesses may name: `[mcp_servers.NAME]` tables."
    )
    harnesses: Annotated[dict[Identifier, HarnessSettings], at_most(limits.FILTER_VALUES)] = Field(
        {}, description="The agents that a runner may start: `[harnesses.NAME]` tables."
    )
    workspaces: Annotated[dict[Identifier, WorkspaceSettings], at_most(limits.FILTER_VALUES)] = (
        Field({}, description="The folders that they may work in: `[workspaces.NAME]` tables.")
    )
    work_folder: Path | None = Field(
        None, description="Where worktrees and scratch folders go, if not to `work` in the home."
    )
    require_harness_check: bool = Field(
        False, description="A harness takes runs only with a current pass of `harnesses check`."
    )
    lease_seconds: int = Field(
        30, ge=1, le=3600, description="How soon a run fails when its runner has died."
    )
    idle_agent_seconds: float = Field(
        300, ge=0, le=86_400, description="How long an agent is kept for its session's next run."
    )
    runner_drain_seconds: float = Field(
        20, ge=0, le=86_400, description="How long a runner that is stopping lets its runs go on."
    )

    @field_validator("harnesses")
    @classmethod
    def _servers_exist(
        cls, harnesses: dict[str, HarnessSettings], info: ValidationInfo
    ) -> dict[str, HarnessSettings]:
        for name, harness in harnesses.items():
            if missing := {*harness.mcp_servers} - {*info.data.get("mcp_servers", ())}:
                raise ValueError(f"{name} names {min(missing)!r}, which is not in mcp_servers")
        return harnesses
