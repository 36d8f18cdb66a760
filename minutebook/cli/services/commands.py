from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Exit, Option

from minutebook.cli.common import (
    AtPosition,
    AtTime,
    AtVersion,
    Owners,
    client,
    group,
    options,
    past,
    resolve_owner,
)
from minutebook.cli.output import tables, terminal
from minutebook.cli.privacy import erasure
from minutebook.cli.runs import run_options as c
from minutebook.cli.services import options as o
from minutebook.cli.shared_options import with_options
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook import AsyncClient
    from minutebook.api.services import Reply, Service

app = group("Turn a prototype session into a service that answers messages.")

Expected = Annotated[int | None, Option(metavar="N", help="Fail unless it is at this version.")]


@app.command()
@with_options(o.Definition)
def create(
    context: typer.Context,
    name: Annotated[str, Argument(help="A name, unique among your services.")],
    *,
    detach: c.Detach = False,
) -> None:
    """Define a service.

    The service copies its prototype session's settings, except that its agent runs in the mode
    'default' unless you give --mode.
    """
    with client() as book:
        fields = o.definition(book, context.params)
    _define(
        lambda book: book.create_service(**fields), waits=context.params["summary"] and not detach
    )


@app.command()
@with_options(o.Definition)
def update(
    context: typer.Context,
    service: o.Which,
    name: Annotated[str | None, Option(help="A new name.")] = None,
    *,
    expected_version: Expected = None,
    detach: c.Detach = False,
) -> None:
    """Change the given options, and print when each change takes effect."""
    from minutebook.cli.services import render

    with client() as book:
        before = book.get_service(o.service_id(book, service))
        fields = o.definition(
            book, context.params, before.context.session_id if before.context else ""
        )
    if not fields.keys() - {"expected_version"}:
        raise errors.InvalidArgument("Give something to change; --help lists the options.")
    after = _define(
        lambda book: book.update_service(before.id, **fields),
        waits=context.params["summary"] and not detach,
    )
    if not options.json:
        terminal.complain(render.propagation(before, after))


@app.command()
def refresh(service: o.Which, detach: c.Detach = False) -> None:
    """Start the service's future sessions from the prototype session as it is now.

    If the service uses a summary of the prototype, the summary is written again.
    """
    with client() as book:
        row = book.get_service(o.service_id(book, service))
    summarises = bool(row.context and row.context.kind == "summary")
    _define(lambda book: book.refresh_service(row.id), waits=summarises and not detach)


@app.command()
def show(
    service: o.Which,
    at_version: AtVersion = None,
    at_position: AtPosition = None,
    at: AtTime = None,
) -> None:
    """Print a service's definition, and the size of its context."""
    with client() as book:
        service_id = o.service_id(book, service)
        row = book.get_service(service_id, at_version=at_version, **past(at, at_position))
    terminal.print_as_of(row.as_of)
    _print(row)


@app.command("list")
def list_services(owner: Owners = None) -> None:
    """List services, newest first."""
    from minutebook.cli.services import render

    with client() as book:
        rows = book.services(owner=resolve_owner(book, owner))
        hint = "No services yet. 'minutebook services create' makes one."
        tables.print_rows(rows, render.cells, hint)


@app.command()
def pause(service: o.Which) -> None:
    """Refuse new messages. Those already queued are still answered."""
    with client() as book:
        _print(book.update_service(o.service_id(book, service), paused=True))


@app.command()
def resume(service: o.Which) -> None:
    """Accept messages again."""
    with client() as book:
        _print(book.update_service(o.service_id(book, service), paused=False))


@app.command()
def webhook(
    service: o.Which,
    close: Annotated[bool, Option("--close", help="Close the webhook instead.")] = False,
) -> None:
    """Open the webhook or rotate its secret, and print the secret, which is shown only now."""
    with client() as book:
        service_id = o.service_id(book, service)
        if close:
            return _print(book.close_webhook(service_id))
        secret, path = book.rotate_secret(service_id), f"/v1/hooks/{service_id}"
    if options.json:
        return terminal.print_json({"id": service_id, "path": path, "secret": secret})
    terminal.say(secret)
    terminal.complain(
        f"POST to {path} on the server's HTTP port, with this secret as the bearer token."
    )


@app.command()
def send(
    service: o.Which,
    text: Annotated[str, Argument(help="The message; '-' reads standard input.")],
    session_key: Annotated[
        str | None,
        Option(metavar="KEY", help="The routing key, if the service routes by session_key."),
    ] = None,
    request_id: Annotated[
        str | None,
        Option(metavar="ID", help="An idempotency key: reusing it returns the first reply."),
    ] = None,
    detach: c.Detach = False,
) -> None:
    """Send a message, and print the answer. Exits 0 only if its run completes."""
    from minutebook.cli.runs.follow_run import start_and_wait

    with client() as book:
        service_id, said = o.service_id(book, service), c.text_or_stdin(text)
    _print_reply(
        start_and_wait(
            lambda book: book.send_message(
                service_id, said, request_id=request_id, session_key=session_key
            ),
            lambda book, it: book.get_reply(service_id, it.request_id),
            lambda it: None if it.is_final else it.session_id,
            detach=detach,
        )
    )


@app.command()
def reply(
    service: o.Which,
    request_id: Annotated[str, Argument(help="The request id of a message that you sent.")],
    wait_seconds: Annotated[
        int, Option(metavar="N", help="Seconds to wait for the answer, up to 30.")
    ] = 0,
) -> None:
    """Print the answer to a message, or its status if it has none yet."""
    with client() as book:
        found = book.get_reply(o.service_id(book, service), request_id, wait_seconds=wait_seconds)
    _print_reply(found)


@app.command()
def delete(service: o.Which, yes: erasure.Yes = False) -> None:
    """Permanently delete a service and close its channels. Its sessions are kept."""
    with client() as book:
        service_id = o.service_id(book, service)
        erasure.confirm(f"Delete {service_id} for good?", yes)
        book.delete_service(service_id)
    terminal.report({"id": service_id, "deleted": True}, f"Deleted {service_id}.")


@app.command()
def erase(service: o.Which, reason: erasure.Reason = "", yes: erasure.Yes = False) -> None:
    """Erase a service's name and instructions, and close its sessions.

    If the service has already been deleted, give its id, because its name no longer finds it.
    """
    with client() as book:
        service_id = o.service_id(book, service)
        erasure.confirm(f"Erase {service_id} for good?", yes)
        erasure.print_erasure(book.erase_service(service_id, reason=reason))


def _define(change: "Callable[[AsyncClient], Awaitable[Service]]", *, waits: bool) -> "Service":
    from minutebook.cli.runs.follow_run import start_and_wait

    def summarising_in(row: "Service") -> str | None:
        pin = row.context
        return pin.summary_session_id if pin and pin.state == "summarising" else None

    row = start_and_wait(
        change, lambda book, it: book.get_service(it.id), summarising_in, detach=not waits
    )
    _print(row)
    if waits and row.context and row.context.state != "ready":
        raise errors.ContextNotReady(
            f"The service is saved, but the run in session {row.context.summary_session_id} "
            "produced no summary. 'minutebook services refresh' tries again."
        )
    return row


def _print(row: "Service") -> None:
    from minutebook.cli.services import render

    tables.print_one(row, render.service)


def _print_reply(row: "Reply") -> None:
    if options.json:
        terminal.print_json(row)
    elif row.state == "completed":
        terminal.say(row.text)
    elif not row.is_final:
        terminal.say(f"Request {row.request_id} is {row.state}, in session {row.session_id}.")
    if row.is_final and row.state != "completed":
        said = f"The message got no answer; see session {row.session_id}."
        terminal.complain(f"error: {row.stop_reason or row.state}: {said}")
        raise Exit(1)
