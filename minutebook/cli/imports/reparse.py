"""`minutebook reparse`."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from minutebook.cli.common import Owners, client, options, resolve, resolve_owner
from minutebook.cli.output import terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.reparse import Reparsed
    from minutebook.api.sessions import SessionRow


def reparse(
    ids: Annotated[
        list[str] | None,
        Argument(metavar="[ID]...", help="Sessions. By default, every imported one."),
    ] = None,
    owner: Owners = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Report the corrections without making them.")
    ] = False,
) -> None:
    """Correct imported sessions by reading their stored files again.

    It is safe to interrupt, and running it again changes nothing more.
    """
    if ids and owner:
        raise errors.InvalidArgument("Give sessions or --owner, not both.")
    outcomes: Counter[str] = Counter()
    skipped: Counter[str] = Counter()
    with client() as book:
        own_id = book.identity().principal.id
        named = [book.get_session(resolve(book, it)) for it in ids or ()]
        for row in named or _imported(book, resolve_owner(book, owner)):
            # Another person's folders are on another machine.
            repository = _repository(row) if row.owner == own_id else ""
            try:
                done = book.reparse_session(row.id, dry_run=dry_run, repository=repository)
            except errors.SessionNotFound:
                continue  # It has been deleted since it was listed.
            except errors.LimitExceeded as error:
                outcomes["failed"] += 1
                failure = {"session_id": row.id, "status": "failed", "reason": str(error)}
                terminal.report(failure, f"{row.id[:8]}  failed: {error.code}: {error}")
                continue
            outcomes[done.status] += 1
            if options.json:
                terminal.print_json(done.model_dump(exclude={"token"}) | {"dry_run": dry_run})
            elif done.status == "corrected" or named:
                terminal.say(f"{row.id[:8]}  {', '.join(_changes(done)) or done.status}")
            elif done.reason:
                skipped[done.reason] += 1
    for reason, count in skipped.most_common():
        terminal.say(f"{terminal.counted(count, 'session')} skipped: {reason}")
    if not options.json:
        terminal.complain(_summary(outcomes, dry_run))
    if outcomes["failed"]:
        raise Exit(1)


def _imported(book: "Client", owner: str | None) -> list["SessionRow"]:
    """Oldest first, so that of two copies it is the later that stops counting."""
    rows = book.sessions(owner=owner, kinds=["main", "subagent"], archived="include")
    found = [row for row in rows if _may_have_a_file(row) and not (row.deleted or row.erased)]
    return sorted(found, key=lambda row: (row.created_at, row.updated_at))


def _may_have_a_file(row: "SessionRow") -> bool:
    has_one = any(it.name == "export_original" and it.allowed for it in row.actions)
    return has_one or row.runtime == "import"


def _repository(row: "SessionRow") -> str:
    from minutebook.client.repositories import repository_of
    from minutebook.formats import base as f

    with suppress(ValueError, RecursionError):
        if found := repository_of(f.text(f.fields(json.loads(row.meta)).get("cwd"))):
            return f.name(found.project)
    return ""


def _changes(done: "Reparsed") -> Iterator[str]:
    if done.reason:
        yield f"skipped: {done.reason}"
    messages = (done.messages_added, done.messages_revised, done.messages_removed)
    for count, verb in zip(messages, ("added", "revised", "removed"), strict=True):
        if count:
            yield f"{terminal.counted(count, 'message')} {verb}"
    if done.history_changed and not any(messages):
        yield "messages reordered"
    if done.responses_corrected:
        yield f"{terminal.counted(done.responses_corrected, 'response')} corrected"
    for name in ("input_tokens", "output_tokens", "tool_calls", "runs"):
        if amount := getattr(done, name):
            yield f"{name.replace('_', ' ')} {amount:+,}"
    yield from ["new title"] * done.title_changed + ["new project"] * done.project_changed


def _summary(outcomes: Counter[str], dry_run: bool) -> str:
    if not outcomes:
        return "There are no imported sessions."
    names = {"corrected": "to correct"} if dry_run else {}
    counts = ", ".join(f"{n:,} {names.get(it, it)}" for it, n in sorted(outcomes.items()))
    note = " This was a dry run, so nothing was changed." * dry_run
    return f"{terminal.counted(outcomes.total(), 'session')}: {counts}.{note}"
