"""Runs a case's commands. Anyone may have written the file, so they run only in a sandbox."""

import asyncio
from contextlib import suppress

from minutebook.cases.check import CommandResult
from minutebook.cases.model import Case
from minutebook.runner.acp.agent_process import Agent, AgentFailed, Launch
from minutebook.runner.acp.frames import Frame
from minutebook.runner.sandbox.containment import Containment, Place
from minutebook.runner.settings import HarnessSettings
from minutebook.runner.tasks import uninterrupted


async def run_commands(
    case: Case, containment: Containment, harness: HarnessSettings, place: Place, seconds: float
) -> dict[str, CommandResult]:
    """Runs the commands until one fails. Raises `AgentFailed` if one cannot be started."""
    results: dict[str, CommandResult] = {}
    for script in case.expect.commands:
        try:
            async with containment.shell(harness, place, script) as launch:
                results[script] = await _run(launch, seconds)
        except AgentFailed as failure:
            said = f"A case's commands always need a sandbox, even if its agent has none. {failure}"
            raise AgentFailed(failure.stop_reason, said) from None
        if results[script].status != 0:
            break
    return results


async def _run(launch: Launch, seconds: float) -> CommandResult:
    """Runs it under an agent's process guard, so that whatever it starts is stopped too."""
    process, status = Agent(_ignore), None
    try:
        await process.start(launch)
        with suppress(TimeoutError):
            status = await asyncio.wait_for(process.hang_up(None), seconds)
    finally:
        await uninterrupted(process.stop())
    return CommandResult(status, process.last_words)


async def _ignore(_frame: Frame) -> None:
    pass
