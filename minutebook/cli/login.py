"""`minutebook login` and `logout`."""

import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from minutebook.cli.common import options
from minutebook.cli.output import terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.identity import Identity

_EXPIRY = {"expires_at", "ends_collectors"}


def login(
    server: Annotated[
        str | None,
        Option(metavar="URL", help="https://HOST[:PORT] or HOST:PORT; the last one by default."),
    ] = None,
    with_token: Annotated[
        bool, Option("--with-token", help="Read a token from a prompt or standard input.")
    ] = False,
    issuer: Annotated[
        str | None, Option(metavar="URL", help="The OIDC issuer, if the server has several.")
    ] = None,
    tls_ca_file: Annotated[
        Path | None, Option(metavar="FILE", help="Trust these CAs for the server.")
    ] = None,
    issuer_ca_file: Annotated[
        Path | None, Option(metavar="FILE", help="Trust these CAs for the issuer.")
    ] = None,
) -> None:
    """Sign in to a server, which later commands then use.

    If the server has an OIDC issuer, you confirm a code in a browser. Otherwise you paste a token.
    """
    import asyncio

    from minutebook.client import signing_in
    from minutebook.connections import device_flow

    def show(prompt: device_flow.Prompt) -> None:
        terminal.complain(f"Open {prompt.url} and confirm the code {prompt.code}.")

    if with_token and issuer:
        raise errors.InvalidArgument("Give --with-token or --issuer, not both.")
    settings = signing_in.settings_for(
        options.home, options.server if server is None else server, _absolute(tls_ca_file)
    )
    settings, offers = asyncio.run(signing_in.contact(settings))
    offer = next((it for it in offers if issuer in (None, it.issuer)), None)
    if issuer and not offer:
        known = ", ".join(it.issuer for it in offers) or "none"
        raise errors.InvalidArgument(f"The server does not offer that issuer. It offers {known}.")
    if offer and not with_token:
        grant = asyncio.run(device_flow.sign_in(offer, _absolute(issuer_ca_file), show))
    else:
        grant = signing_in.pasted(_read_token(settings.server))
    me = asyncio.run(signing_in.check_and_save(settings, grant))
    who = me.principal
    terminal.report(
        {**vars(who), "role": me.role, "server": settings.server, **me.model_dump(include=_EXPIRY)},
        f"Signed in to {settings.server} as {who.subject}, {me.role} of {who.tenant}.{_end_of(me)}",
    )
    if grant.issuer and not grant.refresh_token:
        terminal.complain("The issuer gave no refresh token, so this sign-in cannot be renewed.")
    if not signing_in.is_in_use(settings.home):
        terminal.complain(
            "The setting server, token or token_file takes precedence over this sign-in. "
            "Remove it from the environment and from minutebook.toml."
        )
    elif settings.has_store():
        terminal.complain(
            f"Programs that recorded into {settings.home} now record on the server. To keep the "
            "two apart, run 'minutebook logout' and sign in with another --home."
        )


def logout() -> None:
    """Forget the saved sign-in, and the collector's credential."""
    import asyncio

    from minutebook.connections import device_flow, sign_in
    from minutebook.connections.oauth import Unusable
    from minutebook.connections.settings import ClientSettings
    from minutebook.importers.collector import credential

    home, saved = ClientSettings.load(options.home, use_sign_in=False).home, None
    with suppress(errors.Misconfigured):  # A damaged file is removed too.
        saved = sign_in.read(home)
    sign_in.remove(home)
    credential.remove(home)
    if not saved:
        return terminal.report({"server": None}, "You are not signed in.")
    try:
        asyncio.run(device_flow.revoke(saved.grant))
    except (Unusable, errors.Misconfigured) as error:
        terminal.complain(f"The issuer could not be told to end the sign-in: {error}")
    return terminal.report({"server": saved.server}, f"Signed out of {saved.server}.")


def _end_of(me: "Identity") -> str:
    if not me.expires_at:
        return ""
    end = f"\nThe token expires on {me.expires_at.astimezone():%Y-%m-%d at %H:%M %Z}"
    if me.ends_collectors:
        return f"{end}, as an admin chose. A collector on this machine stops then too."
    if me.role == "collector":
        return f"{end}, unless 'minutebook collect' runs, which keeps renewing it."
    if me.role not in ("member", "runner", "admin"):
        return f"{end}."
    return (
        f"{end}, and you then need a new one to read the record. If 'minutebook collect' has run "
        "by then, it has a token of its own, which it keeps renewing."
    )


def _read_token(server: str) -> bytes:
    from getpass import getpass

    from minutebook.domain import limits

    if not (sys.stdin and sys.stdin.isatty()):
        return sys.stdin.buffer.read(limits.HEADER_BYTES.value) if sys.stdin else b""
    try:
        return getpass(f"Paste a token for {server} (it is not shown): ").encode(errors="replace")
    except EOFError:
        return b""


def _absolute(path: Path | None) -> Path | None:
    return path and path.expanduser().absolute()
