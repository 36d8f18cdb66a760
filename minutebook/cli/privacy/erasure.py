"""`minutebook sessions erase` and `redact`, `erase-person`, `erase-label`, `holds` and receipts."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Context, Option

from minutebook.cli import common
from minutebook.cli.abbreviations import AnyId, completed, widest_owner
from minutebook.cli.common import (
    SessionId,
    client,
    group,
    options,
    resolve,
    resolve_if_given,
    resolve_owner,
)
from minutebook.cli.output import terminal
from minutebook.cli.trust_options import trust_of, with_trust
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.erasure import Erasure, Hold

holds = group("Place, list and release legal holds.")

Yes = Annotated[bool, Option("--yes", "-y", help="Skip confirmation. Required without a terminal.")]
YesOnTerminal = Annotated[bool, Option("--yes", "-y", help="Do not ask, even on a terminal.")]
Reason = Annotated[
    str, Option(metavar="TEXT", help="Why. Within a minimum retention, an admin must give one.")
]
_WHY = {
    "held": "is under a legal hold",
    "hold": "is a legal hold, and keeps its reason",
    "own_messages": "was given a copy of the erased content, and keeps its own messages",
    "memory": "is a proposal that was written to memory; 'minutebook proposals erase' removes it",
    "blob_shared": "has the same attachment or long text in another message",
    "collected": "was brought by a collector, so only an admin may erase it",
    "retained": "is within the minimum retention, so erasing it takes an admin and a reason",
    "former_label": "had the label once, and has other labels now",
    "side_files": "may have side files of the deleted subagent; redact them, or erase it too",
}
_CHECK_THE_LABEL = "Check the label's spelling, in which upper and lower case differ."
_PERSON_STAYS = "is the person, who stays in the directory while any of their data is kept"


def erase(session: SessionId, reason: Reason = "", yes: Yes = False) -> None:
    """Permanently erase the content of a session and its subagents. Their facts are kept."""
    with client() as book:
        session_id = resolve(book, session)
        confirm(f"Erase {session_id} and its subagents for good?", yes)
        print_erasure(book.erase_session(session_id, reason=reason))


def redact(
    session: SessionId,
    version: Annotated[
        int, Option(metavar="N", parser=common.version, help="The message's version.")
    ],
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Permanently remove one message's content and its original bytes."""
    with client() as book:
        session_id = resolve(book, session)
        confirm(f"Remove the content at version {version} of {session_id} for good?", yes)
        print_erasure(book.redact(session_id, version, reason=reason))


def erase_person(
    who: Annotated[str, Argument(metavar="WHO", help="A person's name, e-mail address or id.")],
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Permanently erase all of a person's content, and their identity."""
    with client() as book:
        person = book.find_person(who)
        confirm(f"Erase everything of {person.name} ({person.id}) for good?", yes)
        print_erasure(book.erase_person(person.id, reason=reason))


def erase_label(
    label: Annotated[
        list[str], Argument(metavar="KEY=VALUE...", help="A session must have all of these labels.")
    ],
    owner: Annotated[
        str, Option(metavar="WHO", help="Only this owner's sessions. '*' is everyone's.")
    ] = "*",
    reason: Reason = "",
    yes: Yes = False,
) -> None:
    """Permanently erase every session with a label, such as a customer's, with one receipt.

    Their subagents and forks are erased too.
    """
    labels = exact_labels(label)
    if not all(labels.values()):
        raise errors.InvalidArgument("Give each label with its value, as in customer=acme.")
    with client() as book:
        owner_id = resolve_owner(book, owner)
        question = f"Erase every session labelled {_spelled(labels)} for good?"
        confirm(terminal.escape_controls(question), yes)
        erasure = book.erase_labelled(labels, owner=owner_id, reason=reason)
    print_erasure(erasure)
    if erasure.completed_at and not (erasure.sessions or erasure.survivors):
        terminal.complain(f"No session was left to erase. {_CHECK_THE_LABEL}")


def exact_labels(typed: list[str] | None) -> dict[str, str]:
    """Parse labels. `KEY=` is refused, because its value may be an unset shell variable."""
    labels = common.labels(typed)
    if any(it.partition("=")[1:] == ("=", "") for it in typed or ()):
        raise errors.InvalidArgument("A label has no value after its =; write it as KEY=VALUE.")
    if len(labels) < len({*(typed or ())}):
        raise errors.InvalidArgument(
            "A session has one value for each label, so give each key once."
        )
    return labels


def receipt(erasure_id: AnyId) -> None:
    """Print an erasure's status.

    Once the erasure is complete, the --json output is a receipt that 'audit verify-receipt' checks.
    """
    with client() as book:
        known = (it.id for it in book.erasures(owner=widest_owner(book)))
        print_erasure(book.erasure(completed(erasure_id, known, errors.ErasureNotFound)))


@with_trust
def verify_receipt(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="A receipt as --json printed it.")],
) -> None:
    """Check an erasure's or a purge's receipt with only the public key."""
    from pydantic import TypeAdapter

    from minutebook.api.erasure import Erasure
    from minutebook.api.secrets import Purge
    from minutebook.cli.privacy.secrets import print_purge

    try:
        given = TypeAdapter[Erasure | Purge](Erasure | Purge).validate_json(
            file.read_text("utf-8-sig")
        )
    except ValueError:
        raise errors.InvalidArgument(f"{file} is not an erasure as --json prints it.") from None
    if isinstance(given, Purge):
        print_purge(given.verified(trust_of(context)), verified=True)
    else:
        print_erasure(given.verified(trust_of(context)), verified=True)


@holds.command()
def place(
    reason: Annotated[str, Option(metavar="TEXT", help="The reason, such as a case name.")],
    session: Annotated[
        str | None, Option(metavar="ID", help="Hold this session and its subagents.")
    ] = None,
    person: Annotated[
        str | None,
        Option("--person", "--owner", metavar="WHO", help="Hold this person's sessions."),
    ] = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Hold every session that has or gets these labels."),
    ] = None,
) -> None:
    """Place a legal hold, which keeps a session, a person or a label from being destroyed."""
    if (session is None) == (person is None and not label):
        raise errors.InvalidArgument("Give either --session, or --person or --label.")
    labels = exact_labels(label)
    with client() as book:
        session_id, owner = resolve_if_given(book, session), resolve_owner(book, person)
        _print_hold(book.place_hold(reason, session_id=session_id, owner=owner, labels=labels))
        # A hold may be placed before any session has its label, so a mistyped one is not refused.
        covered = partial(book.list_sessions, owner=owner or "*", archived="include", page_size=1)
        if labels and not covered(labels=labels).total:
            terminal.complain(f"The hold covers no session yet. {_CHECK_THE_LABEL}")


@holds.command("list")
def list_holds() -> None:
    """List the holds that are in force."""
    with client() as book:
        for hold in book.holds():
            _print_hold(hold)


@holds.command()
def release(hold_id: AnyId) -> None:
    """Release a hold, and destroy the keys of whatever was deleted while it was in force."""
    with client() as book:
        hold_id = completed(hold_id, (hold.id for hold in book.holds()), errors.HoldNotFound)
        book.release_hold(hold_id)
    terminal.report({"id": hold_id, "released": True}, f"{hold_id} is released.")


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise errors.InvalidArgument("This cannot be undone; pass --yes to do it.")
    typer.confirm(question, abort=True, err=True)


def confirm_on_terminal(question: str, yes: bool) -> None:
    """Like `confirm`, but go ahead without asking if there is no terminal."""
    if not yes and sys.stdin.isatty() and sys.stdout.isatty():
        typer.confirm(terminal.escape_controls(question), abort=True)


def print_erasure(erasure: "Erasure", *, verified: bool = False) -> None:
    if erasure.signing_refusal and not verified:
        terminal.complain(erasure.signing_refusal)
    if options.json:
        # A receipt is kept for years, and must not preserve a name that is erased later.
        return terminal.print_json(erasure.changed({"owner_name": None}))
    if erasure.completed_at is None:
        return terminal.say(
            f"Erasure {erasure.id} is under way: a read model has not confirmed its purge.\n"
            "'minutebook projections status' shows which is behind or has a parked stream.\n"
            f"The jobs role will finish the erasure; see 'minutebook audit receipt {erasure.id}'."
        )
    signed = "verified" if verified else "signed" if erasure.checkpoint else "not signed yet"
    others = (
        f", {terminal.counted(erasure.other_keys, 'other record')}" if erasure.other_keys else ""
    )
    reasons = {survivor.reason for survivor in erasure.survivors}
    is_partial = not reasons.isdisjoint({"held", "retained"})
    terminal.say(
        f"Erasure {erasure.id} is {'partial' if is_partial else 'complete'} and {signed}: "
        f"{terminal.counted(erasure.sessions, 'session')} erased, "
        f"{terminal.counted(erasure.redactions, 'redaction')}{others}."
    )
    labels = _spelled(erasure.labels)
    if labels and not erasure.whole_tenant:
        labels += f", only among the sessions of {erasure.owner_name or erasure.owner}"
    for name, text in (("Labels", labels), ("Reason", erasure.reason)):
        if text:
            terminal.say(terminal.cell(f"{name}: {text}").plain)
    for survivor in erasure.survivors:
        why = _PERSON_STAYS if survivor.stream_id == erasure.owner else _WHY[survivor.reason]
        terminal.say(f"  {survivor.stream_id} {why}")
    if erasure.unlisted:
        terminal.say(f"  and {erasure.unlisted:,} more")
    if "held" in reasons:
        terminal.say(
            "To finish, erase again once the holds are released; see 'minutebook holds list'."
        )


def _spelled(labels: dict[str, str]) -> str:
    return " and ".join(f"{key}={value}" if value else key for key, value in labels.items())


def _print_hold(hold: "Hold") -> None:
    owner = terminal.person(hold.owner, hold.owner_name)
    what = f"session {hold.session_id} of {owner}" if hold.session_id else f"person {owner}"
    if hold.by_label:
        whose = "" if hold.owner == "*" else f" of {what}"
        what = f"label {_spelled(hold.labels) or '(not shown after a restore)'}{whose}"
    placer = terminal.person(hold.placed_by, hold.placed_by_name)
    line = f"{hold.id} {what}, {terminal.local(hold.placed_at)} by {placer}: {hold.reason}"
    terminal.report(hold, terminal.cell(line).plain)
