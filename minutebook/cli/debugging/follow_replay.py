"""Starts a replay or a debug session, and follows it on the terminal."""

from contextlib import AsyncExitStack, aclosing
from typing import Any

from minutebook.api.sessions import SessionRow
from minutebook.cli.common import async_client, options
from minutebook.cli.debugging import render as debug_render
from minutebook.cli.output import render, tables, terminal
from minutebook.cli.runs.conversation import Screen, start_local_runner
from minutebook.domain.runs.events import RunQueued


async def replay(
    source_id: str,
    version: int,
    prompt: str | None,
    chosen: dict[str, Any],
    detach: bool,
    *,
    exit_code: bool,
) -> int:
    """Run a replay and return the exit status. With --json, print only the diff from the source."""
    async with async_client() as book, AsyncExitStack() as exits:
        runner = None if detach else await start_local_runner(book, exits, chosen.get("harness"))
        row = await book.replay(source_id, version, prompt=prompt, **chosen)
        if detach:
            return _detached(row)
        if runner:
            runner.restrict_to(row.id)
        if not options.json:
            turns = terminal.counted(row.replay_left + 1, "turn")
            terminal.complain(
                f"Replaying {turns} from version {row.forked_at_version}, "
                f"in session {row.id[: terminal.SHORT_ID]}."
            )
        status, after = 0, 0
        while not status:
            async with aclosing(
                book.events(row.id, after_version=after, types=[RunQueued.type])
            ) as runs:
                if (queued := await anext(runs, None)) is None:
                    break
            after, frames = queued.version, book.watch(row.id, run_id=queued.run_id)
            status = await Screen(book, row, queued.run_id, brief=True).follow(frames)
        if not options.json:
            terminal.say("")
        tables.print_one(found := await book.diff_sessions(source_id, row.id), debug_render.diff)
        return status or int(exit_code and debug_render.has_changed(found))


async def debug(target_id: str, question: str, chosen: dict[str, Any], detach: bool) -> int:
    async with async_client() as book, AsyncExitStack() as exits:
        runner = None if detach else await start_local_runner(book, exits, chosen.get("harness"))
        row = await book.debug(target_id, question, **chosen)
        if detach:
            return _detached(row)
        if runner:
            runner.restrict_to(row.id)
        return await Screen(book, row, row.run_id).follow(book.watch(row.id, run_id=row.run_id))


def _detached(row: SessionRow) -> int:
    tables.print_one(row, lambda it: render.sessions([it]))
    terminal.warn_if_no_server("Queued", "run it")
    return 0
