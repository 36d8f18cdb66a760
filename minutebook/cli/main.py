"""The command's entry point. Commands import what they need when they run, so help is quick."""

import io
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from minutebook import __version__
from minutebook.cli import (
    actions,
    audit,
    audit_log,
    export,
    fleet,
    groups,
    identity,
    login,
    mcp,
    scores,
)
from minutebook.cli.analytics import budgets
from minutebook.cli.analytics import commands as analytics
from minutebook.cli.cases import commands as cases
from minutebook.cli.collector import commands as collector
from minutebook.cli.command_pruning import narrowed
from minutebook.cli.common import JsonFlag, collect_garbage_less, group, options
from minutebook.cli.debugging import commands as debugging
from minutebook.cli.help_sections import SectionedHelp
from minutebook.cli.imports import commands as imports
from minutebook.cli.imports import reparse
from minutebook.cli.memory import commands as memory
from minutebook.cli.memory import proposals, reflection
from minutebook.cli.operations import backups, components, projections, server, status
from minutebook.cli.output.terminal import complain
from minutebook.cli.privacy import erasure, matters, retention, secrets
from minutebook.cli.runs import approvals
from minutebook.cli.runs import commands as runs
from minutebook.cli.schedules import commands as schedules
from minutebook.cli.services import commands as services
from minutebook.cli.sessions import commands as sessions
from minutebook.cli.sessions import events, resume, run_controls, search
from minutebook.cli.trials import commands as trials
from minutebook.domain.errors import MinutebookError
from minutebook.domain.failures import from_os_error

app = group("The system of record for AI-agent sessions.")
app.command("import")(imports.import_files)
app.command()(reparse.reparse)
app.command()(collector.collect)
app.add_typer(sessions.app, name="sessions")
app.command()(runs.run)
app.add_typer(approvals.app, name="approvals")
app.command()(runs.harnesses)
app.command(json=False)(runs.runner)
app.command(json=False)(runs.acp)
for control in (
    run_controls.steer,
    run_controls.retract,
    run_controls.cancel,
    run_controls.compact,
):
    sessions.app.command()(control)
sessions.app.command("set")(run_controls.configure)
sessions.app.command()(run_controls.retry)
sessions.app.command()(run_controls.close)
app.add_typer(schedules.app, name="schedules")
app.add_typer(proposals.app, name="proposals")
app.add_typer(memory.app, name="memory")
sessions.app.command()(memory.briefing)
app.command()(reflection.reflect)
app.add_typer(reflection.app, name="attempts")
app.add_typer(services.app, name="services")
sessions.app.command()(resume.resume)
sessions.app.command()(debugging.diff)
sessions.app.command()(debugging.tree)
app.command()(debugging.replay)
app.command()(debugging.debug)
app.add_typer(cases.app, name="cases")
app.command("test")(trials.run_cases)
app.command(json=False)(debugging.playback)
app.command(json=False)(mcp.mcp)
app.add_typer(scores.app, name="scores")
app.command()(search.search)
app.command()(events.events)
app.command()(events.watch)
app.command()(actions.actions)
app.command()(actions.blame)
app.command()(analytics.usage)
app.add_typer(budgets.app, name="budgets")
app.command()(export.export)
app.add_typer(identity.tokens, name="tokens")
app.command()(login.login)
app.command()(login.logout)
app.command()(identity.whoami)
app.command()(fleet.fleet)
audit.app.command("log")(audit_log.audit_log)
audit.app.command()(erasure.receipt)
audit.app.command()(erasure.verify_receipt)
audit.app.command()(matters.verify_matter)
sessions.app.command()(erasure.erase)
sessions.app.command()(erasure.redact)
app.add_typer(secrets.app, name="secrets")
app.add_typer(erasure.holds, name="holds")
app.command()(erasure.erase_person)
app.command()(erasure.erase_label)
app.command()(identity.principals)
app.add_typer(groups.app, name="groups")
app.command(json=False)(server.serve)
app.command()(server.console)
app.command()(server.info)
app.command()(components.components)
app.command()(components.reload)
app.command()(server.migrate)
app.command()(status.doctor)
app.add_typer(audit.app, name="audit")
status.projections.command()(projections.query)
status.projections.command()(projections.diff)
status.projections.command()(projections.prune)
app.add_typer(status.projections, name="projections")
app.add_typer(status.stream, name="stream")
status.store.command()(backups.backup)
status.store.command()(backups.restore)
status.store.command()(backups.recover)
status.store.command()(backups.rotate_key)
status.store.command()(retention.health)
app.add_typer(status.store, name="store")
app.add_typer(retention.app, name="cleanup")
app.add_typer(retention.minimum, name="retention")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"minutebook {__version__}")
        raise typer.Exit


@app.callback(cls=SectionedHelp)
def _global_options(
    home: Annotated[Path | None, typer.Option(help="The home folder [MINUTEBOOK_HOME].")] = None,
    server: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="A server to use [MINUTEBOOK_SERVER].")
    ] = None,
    _json: JsonFlag = False,
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    options.home, options.server = home, server


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:  # A server or runner has its own log handler.
            reason = vars(record).get("reason")
            complain(f"warning: {record.getMessage()}: {reason}" if reason else record.getMessage())


def _show_notices() -> None:
    logging.getLogger("minutebook").handlers = [_Notices()]
    # Say when the client is waiting for a server (up to a minute): the address may be mistyped.
    logging.getLogger("minutebook.client.waiting").setLevel(logging.INFO)


def main() -> None:
    # Otherwise gRPC's C core writes its own log lines to standard error.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # gRPC's fork handlers can abort a server's child processes, which never use gRPC before exec.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    _show_notices()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    collect_garbage_less()
    try:
        narrowed(app, sys.argv[1:])(prog_name="minutebook")
    except (MinutebookError, OSError) as failure:
        error = from_os_error(failure) if isinstance(failure, OSError) else failure
        complain(f"error: {error.code}: {error}")
        sys.exit(1)
