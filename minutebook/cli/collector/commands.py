"""`minutebook collect`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from minutebook.cli.common import client_settings, interrupt_on_sigterm, options
from minutebook.cli.output import terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.importers.reports import Report


def collect(
    install: Annotated[
        bool, Option("--install", help="Run it as a systemd user unit or a launchd agent.")
    ] = False,
    uninstall: Annotated[bool, Option("--uninstall", help="Stop and remove the service.")] = False,
    wait_for_login: Annotated[
        bool, Option("--wait-for-login", help="With no server, wait; do not collect into the home.")
    ] = False,
    mask_secrets: Annotated[
        bool, Option("--mask-secrets", help="Mask credentials before they leave this machine.")
    ] = False,
) -> None:
    """Find every agent's transcripts on this machine, and keep importing them.

    It waits out any outage of the server, and tells 'minutebook fleet' how far it has got.
    """
    if install and uninstall:
        raise errors.InvalidArgument("Give --install or --uninstall, not both.")
    if install:
        _install(wait_for_login, mask_secrets)
    elif uninstall:
        _uninstall()
    else:
        _run(wait_for_login, mask_secrets)


def _run(wait_for_login: bool, mask_secrets: bool) -> None:
    from contextlib import suppress

    from minutebook.cli.imports import outages
    from minutebook.importers.collector.collector import Collector

    interrupt_on_sigterm()
    outages.announce_without_deadline()
    settings = client_settings()
    collector = Collector(
        client_settings, _show, needs_server=wait_for_login, mask_secrets=mask_secrets
    )
    with suppress(KeyboardInterrupt), collector:
        if settings.server:
            terminal.complain(f"Collecting for {settings.server}.")
        elif not wait_for_login:
            terminal.complain(f"Collecting into {settings.home}, since you are not signed in.")
        while not collector.is_up_to_date:
            collector.round()
        terminal.complain("The existing files are done. Now following new lines.")
        while True:
            collector.round()


def _show(report: "Report") -> None:
    """Without --json only failures are shown, because a service's log is kept for years."""
    if report.status == "failed":
        terminal.complain(f"{report.path}: {report.code}: {report.reason}")
    if options.json:
        problems = [problem._asdict() for problem in report.problems]
        terminal.print_json(vars(report) | {"problems": problems})


def _install(wait_for_login: bool, mask_secrets: bool) -> None:
    import sys

    from minutebook.cli.collector import user_service
    from minutebook.importers.collector import credential

    settings = client_settings()
    log = credential.make_folder(settings.home) / "log"
    credential.keep_given_token(settings)
    # With -P, a folder or script in the person's home folder cannot stand in for a module.
    command = [sys.executable, "-P", "-m", "minutebook", "--home", str(settings.home), "collect"]
    command += ["--wait-for-login"] * (wait_for_login or bool(settings.server))
    command += ["--mask-secrets"] * mask_secrets
    service = user_service.for_this_system()
    # With its server named, the service does not follow the person to another one.
    service.install(command, user_service.variables_to_carry(settings.server), log)
    waiting = "your server, once you sign in" if wait_for_login else str(settings.home)
    terminal.report(
        {"installed": True, "path": service.path, "server": settings.server or None},
        f"Installed and started {service.path}.\nIt collects for {settings.server or waiting}.\n"
        f"To see its log, run: {service.log_command(log)}",
    )


def _uninstall() -> None:
    from minutebook.cli.collector import user_service

    service = user_service.for_this_system()
    if was_there := service.path.exists():
        service.uninstall()
    terminal.report(
        {"installed": False, "path": service.path},
        f"Stopped and removed {service.path}." if was_there else "No collector is installed.",
    )
