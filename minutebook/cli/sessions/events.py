from typing import Annotated

from typer import Argument, Option

from minutebook.cli.common import (
    Owner,
    SessionId,
    client,
    interrupt_on_sigterm,
    options,
    resolve,
    resolve_if_given,
    resolve_owner,
    version,
)
from minutebook.cli.output import tables, terminal


def events(
    session: SessionId,
    after_version: Annotated[
        int, Option(metavar="N", parser=version, help="Start after this version.")
    ] = 0,
    types: Annotated[
        list[str] | None,
        Option("--type", help="Only this type, such as session.message_appended; repeatable."),
    ] = None,
) -> None:
    """Print a session's raw events."""
    from minutebook.cli.output import render

    names = [name if "." in name else f"session.{name}" for name in types or ()]
    with client() as book:
        for event in book.events(resolve(book, session), after_version=after_version, types=names):
            tables.print_one(event, lambda it: render.event(it, with_session=False))


def watch(
    session: Annotated[
        str | None, Argument(metavar="[ID]", help="A session to watch; all of yours by default.")
    ] = None,
    after: Annotated[str | None, Option(metavar="CURSOR", help="Resume from this cursor.")] = None,
    run: Annotated[str | None, Option(metavar="RUN_ID", help="Only this run's events.")] = None,
    from_now: Annotated[bool, Option("--from-now", help="Show only new events.")] = False,
    owner: Owner = None,
) -> None:
    """Replay events, then follow them live until interrupted."""
    from minutebook.cli.output import render

    interrupt_on_sigterm()
    cursor = None
    with client() as book:
        session_id = resolve_if_given(book, session)
        frames = book.watch(
            session_id, run_id=run, after=after, from_now=from_now, owner=resolve_owner(book, owner)
        )
        try:
            for frame in frames:
                if options.json:
                    terminal.print_json(frame)
                elif frame.event:
                    terminal.say(render.event(frame.event, with_session=not session_id))
                else:
                    terminal.say("── live ──")
                cursor = frame.cursor
        except KeyboardInterrupt:
            if cursor and not options.json:
                terminal.complain(f"\nTo resume, add: --after {cursor}")
