"""`minutebook audit log`: who did what in the tenant, for a person to read or for a SIEM."""

import json
import time
from contextlib import suppress
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from minutebook.cli.common import (
    client,
    interrupt_on_sigterm,
    moment,
    resolve_if_given,
    resolve_owner,
)
from minutebook.cli.output import tables, terminal
from minutebook.cli.output.terminal import SHORT_ID, local, person
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.events import EventRecord, LogPage

_FOLLOW_SECONDS = 0.5
_SHOWN_FACTS = ("method", "reason", "group")


def audit_log(
    actor: Annotated[
        str | None, Option(metavar="WHO", help="An actor's name, e-mail address or id.")
    ] = None,
    types: Annotated[
        list[str] | None,
        Option("--type", help="Only this type or pattern, such as 'access.*'; may be repeated."),
    ] = None,
    session: Annotated[
        str | None, Option(metavar="ID", help="Only this session's events, reads and exports.")
    ] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="From this time on.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Before this time.")] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Follow until interrupted.")] = False,
    after: Annotated[int, Option(metavar="POSITION", min=0, help="Resume after this event.")] = 0,
    cursor_file: Annotated[
        Path | None,
        Option(metavar="FILE", help="Continue where the last call with this file ended."),
    ] = None,
    owner: Annotated[
        str, Option(metavar="WHO", help="Only events that this person owns; '*' is everyone.")
    ] = "*",
) -> None:
    """Print who did what in the tenant, oldest first, without the content of sessions."""
    _check_types(types or [])
    if cursor_file and until is not None:
        raise errors.InvalidArgument("--cursor-file continues to the log's end; leave out --until.")
    # A cursor belongs to its filters, so a relative --since keeps the time that it first meant.
    cursor, start = _saved(cursor_file) or ("", moment(since))
    interrupt_on_sigterm()
    with client() as book, suppress(*[KeyboardInterrupt] * follow):
        query: dict[str, Any] = {
            "owner": resolve_owner(book, owner),
            "actor": resolve_owner(book, actor),
            "session_id": resolve_if_given(book, session),
            "types": sorted({*(types or ())}),
            "since": start,
            "until": moment(until),
            "after_position": after,
        }
        while True:
            page = _page(book, cursor, query, cursor_file)
            for event in page.events:
                tables.print_one(event, lambda it: terminal.cell(_line(it)))
            # Save only after printing. A crash in between repeats events, and never loses one.
            if cursor_file and page.cursor != cursor:
                _save(cursor_file, page.cursor, start)
            cursor = page.cursor
            if not page.more:
                if not follow:
                    return
                time.sleep(_FOLLOW_SECONDS)


def _check_types(types: list[str]) -> None:
    from minutebook.domain.event_types import EVENT_TYPES

    if unknown := [name for name in types if name not in EVENT_TYPES and "*" not in name]:
        near = [known for known in EVENT_TYPES if unknown[0] in known]
        near += get_close_matches(unknown[0], EVENT_TYPES, n=1, cutoff=0)
        raise errors.InvalidArgument(
            f"No event has the type {unknown[0]!r}; did you mean {near[0]}?"
        )


def _page(book: "Client", cursor: str, query: dict[str, Any], file: Path | None) -> "LogPage":
    try:
        return book.read_log(after=cursor, page_size=1000, **query)
    except (errors.CursorMalformed, errors.CursorExpired) as error:
        if not (file and cursor):
            raise
        is_lost = isinstance(error, errors.CursorExpired)
        why = "another log, or events that this log has lost" if is_lost else "other filters"
        raise type(error)(
            f"{file} was saved for {why}. Start again with a new file and --since."
        ) from None


def _saved(file: Path | None) -> tuple[str, datetime | None] | None:
    if not (file and file.exists() and (data := file.read_bytes()).strip()):
        return None
    try:
        saved = json.loads(data)
        return str(saved["cursor"]), saved["since"] and datetime.fromisoformat(saved["since"])
    except (ValueError, KeyError, TypeError, RecursionError):
        raise errors.InvalidArgument(
            f"{file} is not a file that --cursor-file wrote; name a new file."
        ) from None


def _save(file: Path, cursor: str, since: datetime | None) -> None:
    from minutebook.connections.new_files import replace_privately

    saved = {"cursor": cursor, "since": since and since.isoformat()}
    replace_privately(file, json.dumps(saved) + "\n")


def _line(event: "EventRecord") -> str:
    when, facts = local(event.recorded_at, "%Y-%m-%d %H:%M:%S"), event.facts
    about = (facts.get("session_id") or event.stream_id)[:SHORT_ID]
    details = [str(facts[name]) for name in _SHOWN_FACTS if name in facts]
    if event.owner != event.actor:
        details.append(f"for {person(event.owner, event.owner_name)}")
    if access := event.access:
        whose = person(access.of_owner, access.of_owner_name) if access.of_owner else ""
        about = about if "session_id" in facts or not whose else whose
        details += [f"of {whose}"] * ("session_id" in facts)
        details += [f"from {access.source_address}"] * bool(access.source_address)
        details += [json.dumps(access.asked, ensure_ascii=False)] * bool(access.asked)
    if event.type == "process.reloaded":
        about, refused = facts["process"][:SHORT_ID], facts.get("refused")
        changed = dict.fromkeys([*facts["started"], *facts["stopped"]])
        details = (
            ["refused", refused] if refused else [f"generation {facts['generation']}", *changed]
        )
    who = person(event.actor, event.actor_name)
    return f"{event.position} {when} {who} {event.type} {about} {' '.join(details)}"
