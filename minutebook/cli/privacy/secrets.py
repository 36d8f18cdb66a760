"""`minutebook secrets`: list the secrets that sessions hold, and purge them."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from minutebook.cli.abbreviations import AnyId, completed, widest_owner
from minutebook.cli.common import (
    InSession,
    Owners,
    client,
    group,
    options,
    resolve_if_given,
    resolve_owner,
)
from minutebook.cli.output import terminal
from minutebook.cli.output.tables import print_rows
from minutebook.cli.privacy.erasure import Yes, confirm
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import Client
    from minutebook.api.secrets import Purge, SecretRow

app = group("List the secrets that sessions hold, and purge them.")

_WAIT_SECONDS = 20
_WHY = {
    "held": "is under a legal hold. Purge again once the hold is released",
    "collected": "was brought by a collector, so only an admin may purge it",
    "retained": "is within the minimum retention, so it takes an admin and --reason",
    "name": "has the text in an id, a name, an address or a memory's key, which cannot be masked",
    "outside_sessions": "is an admin's record, such as a hold's reason, which cannot be masked",
    "still_arriving": "is still being given the text. Purge again once its agent has stopped",
}
_UNREACHED = {
    "backups": "earlier backups (a restore purges them again)",
    "exports": "earlier exports",
    "agent_files": "the agents' own files",
    "kafka_topic": "the Kafka topic, which keeps it encrypted until its retention ends",
}


@app.command("list")
def list_secrets(
    owner: Owners = None,
    session: InSession = None,
    fingerprint: Annotated[str, Option(metavar="HEX", help="Only this secret's copies.")] = "",
    kind: Annotated[str, Option(metavar="NAME", help="Only this kind, such as private_key.")] = "",
) -> None:
    """List where the scanner found a secret, newest first. The secret itself is never shown."""
    with client() as book:
        whose, session_id = resolve_owner(book, owner), resolve_if_given(book, session)
        rows = book.secrets(owner=whose, session_id=session_id, fingerprint=fingerprint, kind=kind)
        where = "in your own sessions" if owner is None and session is None else "there"
        print_rows(rows, _cells, f"No secret was found {where}.")


@app.command()
def purge(
    fingerprint: Annotated[
        str, Argument(metavar="[FINGERPRINT]", help="A fingerprint from 'secrets list'.")
    ] = "",
    text: Annotated[
        str | None,
        Option("--text", metavar="TEXT", help="Purge any text. Give - to read standard input."),
    ] = None,
    owner: Annotated[
        str | None,
        Option(metavar="WHO", help="Only this owner's sessions. An admin's default is '*'."),
    ] = None,
    reason: Annotated[
        str, Option(metavar="TEXT", help="Why. An admin needs one within a minimum retention.")
    ] = "",
    even_if_common: Annotated[
        bool, Option("--even-if-common", help="Purge the text however many events have it.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Permanently mask every copy of a secret or a text. The rest of each message stays.

    Later imports are masked too. Exits 1 if a copy is left, as under a legal hold, and the receipt
    then says where and why.
    """
    if bool(fingerprint) == (text is not None):
        raise errors.InvalidArgument("Give either a fingerprint or --text.")
    confirm(f"Mask every copy of {'that secret' if fingerprint else 'the text'} for good?", yes)
    with client() as book:
        given = _read_text() if text == "-" else text
        begun = book.purge_secret(
            fingerprint,
            text=given,
            reason=reason,
            owner=resolve_owner(book, owner),
            even_if_common=even_if_common,
        )
        if not begun.completed_at:
            terminal.complain(
                f"Purge {begun.id} is under way. If you stop waiting, the jobs role finishes it; "
                f"see 'minutebook secrets receipt {begun.id}'."
            )
        while not begun.completed_at:
            begun = book.purge_receipt(begun.id, wait_seconds=_WAIT_SECONDS)
    print_purge(begun)
    if begun.kept:
        terminal.complain("error: The store still has the text; the receipt says why.")
        raise typer.Exit(1)


@app.command()
def lift(purge_id: AnyId) -> None:
    """Stop masking a purge's text in later imports. What was masked stays so."""
    with client() as book:
        lifted = book.lift_purge(completed(purge_id, _purge_ids(book), errors.PurgeNotFound))
    terminal.report(lifted, f"Purge {lifted.id} no longer masks its text in imports.")


@app.command()
def receipt(purge_id: AnyId) -> None:
    """Print a purge's status.

    Once the purge is complete, the --json output is a receipt that 'audit verify-receipt' checks.
    """
    with client() as book:
        print_purge(book.purge_receipt(completed(purge_id, _purge_ids(book), errors.PurgeNotFound)))


def print_purge(purge: "Purge", *, verified: bool = False) -> None:
    if purge.signing_refusal and not verified:
        terminal.complain(purge.signing_refusal)
    from minutebook.domain.secrets.events import was_refused

    if options.json:
        # A receipt is kept for years, and must not preserve a name that is erased later.
        return terminal.print_json(purge.changed({"owner_name": None}))
    if purge.completed_at is None:
        return terminal.say(
            f"Purge {purge.id} is under way. It completes once it has scanned again and the read "
            "models have followed; 'minutebook projections status' shows if one is behind."
        )
    if was_refused(purge.kept):
        return terminal.say(
            f"Purge {purge.id} masked nothing, because the text looks too common: at least "
            f"{sum(it.events for it in purge.kept):,} events have it.\n"
            "Check it with 'minutebook search'. To mask every copy anyway, add --even-if-common."
        )
    signed = "verified" if verified else "signed" if purge.checkpoint else "not signed yet"
    records = f" and {terminal.counted(purge.records, 'other record')}" if purge.records else ""
    asked = terminal.counted(purge.questions, "audit event")
    questions = f", and what was asked masked in {asked}" if purge.questions else ""
    where = "the tenant's sessions" if purge.whole_tenant else "this owner's sessions"
    terminal.say(
        f"Purge {purge.id} is {'partial' if purge.kept else 'complete'} and {signed}: "
        f"{terminal.counted(purge.events, 'event')} masked in "
        f"{terminal.counted(purge.sessions, 'session')}{records}{questions}.\n"
        + ("The last scan still found copies:" if purge.kept else f"No copy is left in {where}.")
    )
    for kept in purge.kept:
        events = terminal.counted(kept.events, "event")
        terminal.say(f"  {kept.stream_id} ({events}) {_WHY[kept.reason]}.")
    if purge.unlisted:
        terminal.say(f"  and {purge.unlisted:,} more")
    if purge.masks_imports and not verified:
        lifting = f"minutebook secrets lift {purge.id[: terminal.SHORT_ID]}"
        terminal.say(f"Later imports have the text masked too, until you run '{lifting}'.")
    terminal.say("If the text is a credential, revoke it, since a purge cannot reach:")
    return terminal.say("\n".join(f"  {_UNREACHED[place]}" for place in purge.unreached))


def _purge_ids(book: "Client") -> Iterator[str]:
    owner, cursor, more = widest_owner(book), "", True
    while more:
        page = book.read_log(owner=owner, types=["secret.purge_started"], after=cursor)
        yield from (event.stream_id for event in page.events)
        cursor, more = page.cursor, page.more


def _read_text() -> str:
    if sys.stdin.isatty():
        return str(typer.prompt("Text to purge", hide_input=True, err=True))
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise errors.InvalidArgument("The text on standard input is not UTF-8.") from None


def _cells(row: "SecretRow") -> dict[str, object]:
    return {
        "fingerprint": row.fingerprint,
        "kind": row.kind,
        "session": f"{row.session_id[:8]}@{row.version}",
        "owner": row.owner_name or row.owner[:8],
        "when": terminal.local(row.occurred_at),
        "found in": ", ".join(row.found_in),
    }
