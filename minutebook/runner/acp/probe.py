"""The ACP handshake, and the probe that starts an agent once to learn its capabilities."""

import asyncio
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field

from minutebook import __version__
from minutebook.domain.runs.choices import Harness, Mode
from minutebook.domain.values import headline
from minutebook.runner.acp.agent_options import EFFORT, MODEL, Options
from minutebook.runner.acp.agent_process import Agent, AgentFailed, Launch
from minutebook.runner.acp.frames import Frame, Json, fields, name, text
from minutebook.runner.sandbox.containment import Containment
from minutebook.runner.settings import HarnessSettings

_PROTOCOL = 1
_COMMANDS_SECONDS = 0.5
_PROBLEM_CHARS = 300
# Offer no file or terminal capability. The agent has its own tools, and the runner executes none.
_GREETING: Json = {
    "protocolVersion": _PROTOCOL,
    "clientInfo": {"name": "minutebook", "version": __version__},
    "clientCapabilities": {
        "elicitation": {"form": {}},
        "plan": {},
        "session": {"compaction": {}, "notices": {}},
        "subagents": {},
    },
}


@dataclass(frozen=True)
class Probed:
    settings: HarnessSettings
    harness: Harness
    defaults: Options = field(default_factory=Options)
    """The options of a new session."""
    modes: dict[Mode, str] = field(default_factory=dict)


async def greet(agent: Agent, settings: HarnessSettings, launch: Launch) -> Json:
    await agent.start(launch)
    hello = await agent.call("initialize", _GREETING, settings.start_seconds)
    if hello.get("protocolVersion") != _PROTOCOL:
        raise AgentFailed("agent_error", f"The agent does not speak ACP {_PROTOCOL}.")
    return hello


def resuming_method(hello: Json) -> str | None:
    able = fields(hello.get("agentCapabilities"))
    if fields(able.get("sessionCapabilities")).get("resume") is not None:
        return "session/resume"
    return "session/load" if able.get("loadSession") else None


async def probe(harness: str, settings: HarnessSettings, containment: Containment) -> Probed:
    """Start the agent and describe it. If it fails, the result's `harness.problem` says why.

    No prompt is sent, so a probe costs no tokens.
    """
    options, listed = Options(), asyncio.Event()

    async def listen(frame: Frame) -> None:
        options.learn(frame.update)
        if frame.id is not None:
            agent.refuse(frame)
        if options.commands is not None:
            listed.set()

    agent = Agent(listen)
    try:
        async with containment.trial(settings) as launch, AsyncExitStack() as exits:
            exits.push_async_callback(agent.stop)
            hello = await greet(agent, settings, launch)
            opening = {"cwd": str(launch.folder), "mcpServers": []}
            options.learn(await agent.call("session/new", opening, settings.start_seconds))
            with suppress(TimeoutError):
                await asyncio.wait_for(listed.wait(), _COMMANDS_SECONDS)
    except AgentFailed as failure:
        first, *rest = settings.masked(str(failure)).splitlines()
        problem = headline(" ".join([first, *rest[-1:]]), _PROBLEM_CHARS)
        return Probed(settings, Harness(name=harness, problem=problem))
    info, modes = fields(hello.get("agentInfo")), options.modes(settings.modes)
    described = Harness(
        name=harness,
        agent=name(f"{text(info.get('name'))} {text(info.get('version'))}".strip()),
        capabilities=_capabilities(hello, options, settings),
        modes=list(modes),
        models=options.names(MODEL),
        reasoning_efforts=options.names(EFFORT),
        commands=options.commands or [],
        mcp_servers=settings.mcp_servers,
    )
    return Probed(settings, described, options, modes)


def _capabilities(hello: Json, options: Options, settings: HarnessSettings) -> list[str]:
    takes = fields(fields(hello.get("agentCapabilities")).get("promptCapabilities"))
    lists_compact = any(command.name == "compact" for command in options.commands or ())
    able = {
        "resume": resuming_method(hello),
        "image": takes.get("image"),
        "audio": takes.get("audio"),
        "files": takes.get("embeddedContext"),
        "compact": lists_compact if settings.compact is None else settings.compact,
    }
    return [capability for capability, has in able.items() if has]
