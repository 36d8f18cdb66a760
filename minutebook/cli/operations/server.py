"""`minutebook serve`, `console`, `info` and `migrate`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from minutebook.cli.common import client, options
from minutebook.cli.output import terminal


def serve(
    grpc: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The gRPC address; a free loopback port by default."),
    ] = None,
    http: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="The address of the console, HTTP API and health probes."),
    ] = None,
    roles: Annotated[
        str | None,
        Option(help="Any of gateway,relay,projector,jobs,scheduler,runner; all by default."),
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="N", help="Run N gateway processes on the gRPC address; 1 by default."),
    ] = None,
    behind_proxy: Annotated[
        bool, Option("--behind-proxy", help="Allow a non-loopback address: a proxy terminates TLS.")
    ] = False,
    tls_cert_file: Annotated[
        Path | None, Option(metavar="FILE", help="Use TLS on both ports, with this PEM chain.")
    ] = None,
    tls_key_file: Annotated[
        Path | None, Option(metavar="FILE", help="The private key, if not in the certificate file.")
    ] = None,
    tls_client_ca_file: Annotated[
        Path | None, Option(metavar="FILE", help="Require client certificates signed by these CAs.")
    ] = None,
) -> None:
    """Serve gRPC, HTTP and the console. The addresses and a token go into server.json."""
    import asyncio

    from minutebook.host import serve as host
    from minutebook.host.monitoring.logging_setup import log_to_stderr
    from minutebook.host.settings import Settings

    load = partial(
        Settings.load,
        options.home,
        grpc=grpc,
        http=http,
        roles=roles,
        workers=workers,
        behind_proxy=behind_proxy or None,
        tls_cert_file=_from_here(tls_cert_file),
        tls_key_file=_from_here(tls_key_file),
        tls_client_ca_file=_from_here(tls_client_ca_file),
    )
    settings = load()
    log_to_stderr()
    asyncio.run(host.serve(settings, load))


def _from_here(path: Path | None) -> Path | None:
    """Make a flag's path absolute, since settings resolve relative paths against the home."""
    return path and path.expanduser().absolute()


def console() -> None:
    """Print a new link that signs you in to this home's console as the operator."""
    from minutebook.connections.server_file import running_server
    from minutebook.connections.settings import ClientSettings
    from minutebook.domain.errors import Unavailable
    from minutebook.gateways.console import sign_in_links

    home = ClientSettings.load(options.home).home
    if not (running := running_server(home)):
        raise Unavailable(f"No server is running for {home}; start one with 'minutebook serve'.")
    link = sign_in_links.signing_in(running.http, running.token, tls=bool(running.tls))
    terminal.report({"link": link}, link)


def info() -> None:
    """Print the build, its capabilities and the read models' progress."""
    with client() as book:
        server = book.server_info()
    if options.json:
        terminal.print_json(server)
        return
    terminal.say(
        f"minutebook {server.build}, API {server.api_major}: {', '.join(server.capabilities)}"
    )
    terminal.say(f"{'log':<12}position {server.position}")
    if server.signing_refusal:
        terminal.say(f"{'signer':<12}{server.signing_refusal}")
    for projection in server.projections:
        trouble = f", held up by {projection.error}" if projection.error else ""
        terminal.say(f"{projection.name:<12}position {projection.position}{trouble}")


def migrate(
    grant: Annotated[
        str | None,
        Option(metavar="ROLE", help="Grant this PostgreSQL role only what the services need."),
    ] = None,
) -> None:
    """Create the store or upgrade its schema.

    This also happens automatically when the database's owner opens the store.
    """
    from contextlib import closing

    from minutebook.host.operations import recovery
    from minutebook.host.settings import Settings
    from minutebook.host.store import log_database, views_database
    from minutebook.store.database import schema

    settings = Settings.load(options.home)
    with closing(log_database(settings)) as log:
        schema.migrate(log, scripts := schema.migrations(log.dialect))
        recovery.complete_ledger(settings, log)
        if grant is not None:
            from minutebook.host.operations import postgres_role as roles

            with closing(views_database(settings)) as views:
                roles.grant(log, views, schema.origin(log), grant)
    where = "The database" if settings.database_url else settings.home
    granted = f" {grant} may run the services." if grant else ""
    row = {"home": settings.home, "schema": len(scripts)}
    terminal.report(row, f"{where} is at schema {len(scripts)}.{granted}")
