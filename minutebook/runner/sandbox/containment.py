"""Builds the command and environment that start an agent, or git, in its sandbox."""

import os
import shutil
import sys
from asyncio import to_thread
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

from minutebook.runner.acp.agent_process import AgentFailed, Launch
from minutebook.runner.acp.frames import Json
from minutebook.runner.sandbox import agent_access, agent_home, git_settings, kinds
from minutebook.runner.sandbox.policy import Policy, Protected, Uncontainable, real
from minutebook.runner.sandbox.programs import allow_command, allow_minutebook
from minutebook.runner.settings import HarnessSettings, McpServer, RunnerSettings, SandboxChoice
from minutebook.runner.workspaces.session_folders import remove

_NO_SERVER = "127.0.0.1:0"
_SHELL = ["/bin/sh", "-c", '/bin/sh -c -- "$0" </dev/null >&2; exit $?']


@dataclass(frozen=True)
class Place:
    folder: Path
    top: Path
    """The root of what the agent may write: `folder`, or the top of its worktree."""
    repository: Sequence[Path] = ()
    """Where git keeps the history, if that is outside `top`."""
    for_commits: Sequence[Path] = ()
    """The parts of the repository that a commit writes to."""


class Contained(NamedTuple):
    launch: Launch
    mcp_servers: list[Json]
    sandbox: SandboxChoice


class Containment:
    """Builds sandboxed commands. `agent` and `git` block, so call them in a thread."""

    def __init__(self, settings: RunnerSettings) -> None:
        self._settings = settings
        self.protected = Protected.of(settings)

    def agent(
        self,
        harness: HarnessSettings,
        place: Place,
        own: Path,
        servers: Mapping[str, McpServer],
        *,
        read_only: bool,
    ) -> Contained:
        """Build an agent's launch. `own` is the session's folder for its home and credential."""
        env = self._environment(harness.environment(), own)
        command = self._redirected(harness.command, own)
        servers = {name: self._server(it, own) for name, it in servers.items()}
        local = [it for it in servers.values() if it.command]
        if "minutebook" in (command[0], *(it.command[0] for it in local)):
            env["PATH"] = _with_minutebook(env.get("PATH", os.defpath))
        with _refusing():
            if (kind := self._kind(harness)) != "none":
                policy = self._policy(place, read_only=read_only)
                allow_minutebook(policy)
                allow_command(policy, command, env | {"HOME": "", "TMPDIR": ""})
                for it in local:
                    allow_command(
                        policy, it.command, {"PATH": env.get("PATH", "")} | it.environment()
                    )
                env |= _own_folders(kind, harness, own, policy, place) | _adapted(kind, harness)
                command = kinds.contained(kind, policy, command)
        launch = Launch(command, env, place.folder, is_wrapped=kind in ("bubblewrap", "landlock"))
        return Contained(launch, [it.for_agent(name) for name, it in servers.items()], kind)

    @asynccontextmanager
    async def trial(
        self, harness: HarnessSettings, place: Place | None = None
    ) -> AsyncIterator[Launch]:
        """Yield a launch with no MCP server and no credential, in `place` or an empty folder."""
        own = real(Path(mkdtemp(prefix="minutebook-trial-")))
        try:
            (folder := own / "scratch").mkdir()
            agent_access.hand_over(own / "access", _NO_SERVER, "")
            place = place or Place(folder, folder)
            yield (await to_thread(self.agent, harness, place, own, {}, read_only=False)).launch
        finally:
            await to_thread(remove, own)

    @asynccontextmanager
    async def shell(
        self, harness: HarnessSettings, place: Place, script: str
    ) -> AsyncIterator[Launch]:
        """Yield a launch for an untrusted shell script, which writes only to standard error.

        The script gets the harness's `PATH` and `read`, but not its variables or its login. It is
        sandboxed even if the harness is not.
        """
        kind = harness.sandbox or self._settings.sandbox
        plain = HarnessSettings(
            command=_SHELL,
            sandbox="auto" if kind == "none" else kind,
            read=harness.read,
            set_env={"PATH": harness.environment().get("PATH", os.defpath)},
        )
        # Add the script last, because the sandbox lets a command read the paths that it names.
        async with self.trial(plain, place) as launch:
            yield launch._replace(command=[*launch.command, script])

    def git(
        self,
        harness: HarnessSettings,
        arguments: Sequence[str],
        place: Place,
        own: Path,
        *,
        read_only: bool,
    ) -> Launch:
        """Sandbox the runner's own git call, since git runs hooks that an agent may have left."""
        with _refusing():
            kind, command, env = self._kind(harness), ["git", *arguments], dict(os.environ)
            if kind != "none":
                env = HarnessSettings(command=command).environment()
                env.pop("TMPDIR", None)
                policy = self._policy(place, read_only=read_only)
                policy.allow(harness.read)
                (settings := own / "gitconfig").write_bytes(
                    git_settings.flattened(Path.home(), place.folder)
                )
                policy.give(settings, writable=False)
                env["GIT_CONFIG_GLOBAL"] = str(settings)
                allow_command(policy, ["git"], {"PATH": env.get("PATH", "")})
                command = kinds.contained(kind, policy, command)
        return Launch(command, env, place.folder)

    def keep_renewed_logins(self, harness: HarnessSettings, own: Path) -> None:
        agent_home.keep_renewed_logins(own / "home", harness, self.protected)

    def _kind(self, harness: HarnessSettings) -> SandboxChoice:
        return kinds.choose(harness.sandbox or self._settings.sandbox)

    def _policy(self, place: Place, *, read_only: bool) -> Policy:
        policy = Policy(self.protected)
        policy.give(place.top, writable=not read_only)
        policy.allow(place.repository)
        policy.allow(() if read_only else place.for_commits, "write")
        return policy

    def _server(self, server: McpServer, own: Path) -> McpServer:
        """Give Minutebook's MCP server `MINUTEBOOK_HOME`, which the agent would not pass on."""
        if not agent_access.own_arguments(server.command):
            return server
        command, env = self._redirected(server.command, own), self._environment(server.set_env, own)
        return server.changed({"command": command, "set_env": env})

    def _environment(self, given: Mapping[str, str], own: Path) -> dict[str, str]:
        [home] = self._redirected([given.get("MINUTEBOOK_HOME", str(self._settings.home))], own)
        return {**given, "MINUTEBOOK_HOME": home}

    def _redirected(self, words: Sequence[str], own: Path) -> list[str]:
        """Replace the runner's home in `words` with the home that holds the run's credential."""

        def redirected(word: str) -> str:
            flag, sign, path = word.rpartition("=")
            is_home = real(Path(os.path.expanduser(path))) == real(self._settings.home)
            return f"{flag}{sign}{own / 'access'}" if path[:1] in ("/", "~") and is_home else word

        return [*map(redirected, words)]


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Uncontainable as error:
        raise AgentFailed("sandbox_failed", str(error), retryable=False) from None


def _own_folders(
    kind: SandboxChoice, harness: HarnessSettings, own: Path, policy: Policy, place: Place
) -> dict[str, str]:
    """Allow the agent's own folders in `policy`, and return its `HOME` and `TMPDIR` variables."""
    policy.give(own / "access", writable=False)
    policy.allow(harness.read)
    policy.allow(harness.writable_paths(), "write")
    # Bubblewrap gives the agent a private /tmp, whose short path suits Unix sockets.
    env = {"TMPDIR": "/tmp" if kind == "bubblewrap" else _given(policy, own / "tmp")}
    if shared := agent_home.shared_home(harness):
        policy.allow(shared, "write")
    else:
        env["HOME"] = _given(policy, own / "home")
        agent_home.populate(own / "home", harness, policy, place.folder)
    return env


def _adapted(kind: SandboxChoice, harness: HarnessSettings) -> dict[str, str]:
    """Adapt known agents to Landlock or Seatbelt, which allow no terminal or nested sandbox."""
    known = [] if kind == "bubblewrap" else agent_home.known_agents(harness.command)
    if "codex" in known and harness.sandbox != kind:
        raise Uncontainable(
            f"Codex runs commands in a sandbox of its own, which cannot start under {kind}. "
            "Install bubblewrap, or see Codex in docs/operators/harnesses.md."
        )
    return {"GEMINI_PTY_INFO": "child_process"} if "gemini" in known else {}


def _given(policy: Policy, folder: Path) -> str:
    folder.mkdir(0o700, exist_ok=True)
    policy.give(folder, writable=True)
    return str(folder)


def _with_minutebook(search: str) -> str:
    """Add this Python's folder to the PATH `search`, so that agents can find `minutebook`."""
    is_found = shutil.which("minutebook", path=search)
    return search if is_found else f"{search}{os.pathsep}{Path(sys.executable).parent}"
