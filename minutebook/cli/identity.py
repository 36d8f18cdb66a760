"""`minutebook tokens`, `whoami` and `principals`."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from minutebook.cli.abbreviations import completed
from minutebook.cli.common import client, group, moment, options, resolve_owner
from minutebook.cli.output import tables, terminal
from minutebook.cli.output.terminal import local
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.identity import ApiToken, Principal

tokens = group("Issue, list and revoke API tokens.")

Tenant = Annotated[
    str | None, Option(metavar="NAME", help="Another tenant. Needs the home's own token.")
]
_SPAN = re.compile(r"(\d{1,5})\s*([mhd])")
_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


@tokens.command()
def create(
    subject: Annotated[str, Argument(help="The person or service that the token identifies.")],
    role: Annotated[
        str, Option(help="member, collector, runner, analyst, auditor or admin.")
    ] = "member",
    name: Annotated[str | None, Option(help="A note on what the token is for.")] = None,
    expires: Annotated[
        str | None, Option(metavar="WHEN", help="30m, 12h, 7d, a date or never; 90d by default.")
    ] = None,
    issuer: Annotated[
        str | None, Option(metavar="URL", help="The OIDC issuer, if the subject has one.")
    ] = None,
    tenant: Tenant = None,
) -> None:
    """Issue a token and print it. It is not shown again."""
    never = expires is not None and expires.strip().lower() == "never"
    given: dict[str, Any] = {"role": role.strip().lower(), "name": name, "issuer": issuer}
    with client() as book:
        expires_at = None if never else _expiry(expires)
        issued = book.create_token(
            subject, **given, tenant=tenant, expires_at=expires_at, never_expires=never
        )
    if options.json:
        terminal.print_json({**issued.token.model_dump(mode="json"), "secret": issued.secret})
    else:
        terminal.complain(_described(issued.token))
        terminal.say(issued.secret)


@tokens.command("list")
def list_tokens(tenant: Tenant = None) -> None:
    """List the tokens that are not revoked."""
    with client() as book:
        for token in book.tokens(tenant=tenant):
            tables.print_one(token, _described)


@tokens.command()
def revoke(
    token: Annotated[
        str | None, Argument(metavar="[ID]", help="The token, its id or an id prefix.")
    ] = None,
    owner: Annotated[
        str | None, Option(metavar="WHO", help="Revoke all of this person's tokens instead.")
    ] = None,
) -> None:
    """Revoke a token on every gateway, with the collectors' tokens that it enrolled."""
    if (token is None) == (owner is None):
        raise errors.InvalidArgument("Give either a token or --owner.")
    with client() as book:
        if token is None:
            owner_id = resolve_owner(book, owner)
            if not (ids := [it.id for it in book.tokens() if it.principal.id == owner_id]):
                raise errors.TokenNotFound("That person has no API token.")
        else:
            ids = [completed(_id_of(token), (it.id for it in book.tokens()), errors.TokenNotFound)]
        for token_id in ids:
            book.revoke_token(token_id)
            terminal.report({"id": token_id, "revoked": True}, f"{token_id} is revoked.")


def _id_of(typed: str) -> str:
    """The id inside a whole token. Anything else is taken as an id or a prefix of one."""
    import uuid

    typed = typed.strip().lower()
    with suppress(ValueError):
        return str(uuid.UUID(typed.removeprefix("mb_").partition("_")[0]))
    return typed


def whoami() -> None:
    """Show who you are authenticated as."""
    with client() as book:
        me = book.identity()
    who = me.principal
    terminal.report(
        {**vars(who), "role": me.role, "credential": me.credential},
        f"{who.id}  {_named(who)}, {me.role} of {who.tenant}",
    )


def principals(tenant: Tenant = None) -> None:
    """List the people and services behind the owner and actor ids."""
    with client() as book:
        for who in book.principals(tenant=tenant):
            tables.print_one(who, lambda it: terminal.cell(f"{it.id}  {_named(it)}"))


def _named(who: "Principal") -> str:
    others = [it for it in dict.fromkeys([who.email, who.subject]) if it and it != who.name]
    return f"{who.name} ({', '.join([*others, who.issuer])})"


def _expiry(typed: str | None) -> datetime | None:
    if span := _SPAN.fullmatch((typed or "").strip().lower()):
        return datetime.now(UTC) + timedelta(**{_UNITS[span[2]]: int(span[1])})
    try:
        return moment(typed, looking_back=False)
    except errors.InvalidArgument:
        raise errors.InvalidArgument(
            "--expires takes 30m, 12h, 7d, an ISO date or never."
        ) from None


def _described(token: "ApiToken") -> str:
    ends = "never expires"
    if token.expires_at:
        verb = "expires" if token.expires_at > datetime.now(UTC) else "expired"
        ends = f"{verb} {local(token.expires_at)}"
    name = f": {' '.join(token.name.split())}" if token.name else ""
    role = f"{token.role} on {token.host}" if token.host else token.role
    used = f"last used {local(token.last_used_at)}" if token.last_used_at else "no use recorded"
    return f"{token.id}  {token.principal.name}, {role}, {ends}{name} ({used})"
