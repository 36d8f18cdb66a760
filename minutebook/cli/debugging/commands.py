from typing import Annotated

from typer import Argument, Exit, Option

from minutebook.cli.common import (
    SessionAt,
    SessionId,
    client,
    client_settings,
    options,
    resolve,
    version,
    versioned,
)
from minutebook.cli.output import tables, terminal
from minutebook.cli.runs import run_options as c
from minutebook.domain import errors

_ExitCode = Annotated[bool, Option("--exit-code", help="Exit 1 if more than usage differs.")]


def diff(
    left: Annotated[str, Argument(metavar="ID[@N]", help="A session, now or at version N.")],
    right: Annotated[
        str | None,
        Argument(
            metavar="[ID][@N]",
            help="By default, the first session's latest version, or its parent if it has no @N.",
        ),
    ] = None,
    exit_code: _ExitCode = False,
) -> None:
    """Compare two sessions, or two versions of one, turn by turn."""
    from minutebook.cli.debugging import render

    with client() as book:
        name, one_version = versioned(left)
        one = resolve(book, name)
        name, other_version = versioned(right or "")
        other = resolve(book, name) if name else one
        if right is None and one_version is None:
            if not (parent := book.get_session(one).parent_id):
                raise errors.InvalidArgument(
                    "The session has no parent to compare with; give a second ID, or ID@VERSION."
                )
            one, other = parent, one
        found = book.diff_sessions(one, other, version=one_version, other_version=other_version)
    tables.print_one(found, render.diff)
    if exit_code and render.has_changed(found):
        raise Exit(1)


def tree(session: SessionId) -> None:
    """Draw a session's family: forks, replays, successors, subagents and investigations."""
    from minutebook.cli.debugging import render

    with client() as book:
        family = book.session_tree(session_id := book.get_session(resolve(book, session)).id)
    if options.json:
        rows = ({**it.session.model_dump(mode="json"), "depth": it.depth} for it in family.nodes)
        terminal.write(map(terminal.json_line, rows))
    else:
        terminal.say(render.tree(family, session_id))
    if family.more:
        terminal.complain(
            "The tree is incomplete; 'minutebook sessions list --parent ID' lists all children."
        )


def replay(
    session: SessionAt,
    from_version: Annotated[
        int | None,
        Option(
            metavar="N",
            parser=version,
            help="Fork at this version (default 1), or at the start of its turn.",
        ),
    ] = None,
    harness: c.Harness = None,
    model: c.ModelName = None,
    prompt: Annotated[
        str | None, Option(metavar="TEXT", help="Send this instead of the first recorded prompt.")
    ] = None,
    mode: Annotated[c.ModeName | None, Option(help="The agent's mode; plan by default.")] = None,
    workspace: c.Workspace = None,
    effort: c.Effort = None,
    limit: c.Limits = None,
    detach: c.Detach = False,
    exit_code: _ExitCode = False,
) -> None:
    """Fork a session, send its later prompts again, and print the diff. Exits 1 if a run fails."""
    import asyncio

    from minutebook.cli.debugging import follow_replay

    if detach and exit_code:
        raise errors.InvalidArgument("--exit-code needs the diff, so it cannot go with --detach.")
    chosen = c.choices(harness, workspace, mode, model, effort, limit)
    name, given = versioned(session, from_version)
    with client() as book:
        source = resolve(book, name)
    start = 1 if given is None else given
    said = None if prompt is None else c.text_or_stdin(prompt)
    replaying = follow_replay.replay(source, start, said, chosen, detach, exit_code=exit_code)
    raise Exit(asyncio.run(replaying))


def debug(
    session: SessionId,
    question: Annotated[str, Argument(help="The question; '-' reads standard input.")],
    harness: c.Harness = None,
    model: c.ModelName = None,
    effort: c.Effort = None,
    limit: c.Limits = None,
    detach: c.Detach = False,
) -> None:
    """Have an agent investigate a session. It can read that session, and has no workspace."""
    import asyncio

    from minutebook.cli.debugging import follow_replay

    chosen = c.choices(harness, None, None, model, effort, limit)
    with client() as book:
        target = resolve(book, session)
    raise Exit(asyncio.run(follow_replay.debug(target, c.text_or_stdin(question), chosen, detach)))


def playback(
    session: SessionId,
    at_once: Annotated[bool, Option("--at-once", help="Skip the recorded pauses.")] = False,
    speed: Annotated[
        float, Option(metavar="X", min=0.01, help="Play at X times the recorded speed.")
    ] = 1,
) -> None:
    """Play a session back as an ACP agent. Exits 1 if the client departs from the recording."""
    import asyncio

    from minutebook.playback.agent import Agent
    from minutebook.playback.subagents import recording_with_subagents

    recording = None
    # A runner first starts the agent without a credential, only to learn its capabilities.
    if client_settings().run_token() != "":
        with client() as book:
            recording = recording_with_subagents(book, resolve(book, session))
    agent = Agent(recording, 0 if at_once else speed, terminal.complain)
    asyncio.run(agent.serve())
    raise Exit(bool(agent.departures))
