"""What all commands share: the global options, the client, and the parsing of arguments."""

import atexit
import gc
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from minutebook.cli.shared_options import with_options
from minutebook.domain import errors, time_parser

if TYPE_CHECKING:
    from minutebook import AsyncClient, Client
    from minutebook.connections.settings import ClientSettings

F = TypeVar("F", bound=Callable[..., Any])
_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_VERSION = re.compile(r"[vV@]?([0-9]{1,12})")


@dataclass
class Options:
    home: Path | None = None
    server: str | None = None
    json: bool = False


options = Options()


def version(typed: str | int) -> int:
    """Parse a version typed as `19`, `@19` or `v19`. Commands print versions as `v19`."""
    if not (found := _VERSION.fullmatch(str(typed).strip())):
        raise errors.InvalidArgument("A version is a number; write it as 19 or v19.")
    return int(found[1])


def _note_json(given: bool) -> None:
    options.json = options.json or given


JsonFlag = Annotated[
    bool, typer.Option("--json", callback=_note_json, help="Print one JSON object per line.")
]
SessionId = Annotated[
    str, typer.Argument(metavar="ID", help="A session id, its prefix, or the agent's own id.")
]
SessionAt = Annotated[
    str, typer.Argument(metavar="ID[@N]", help="A session id or prefix, optionally at version N.")
]
InSession = Annotated[str | None, typer.Option(metavar="ID", help="Only in this session.")]
Owner = Annotated[
    str | None, typer.Option(metavar="WHO", help="A person's name, e-mail or id, if allowed.")
]
Owners = Annotated[
    str | None, typer.Option(metavar="WHO", help="A name, e-mail, id or '*' for all, if allowed.")
]
AtVersion = Annotated[
    int | None, typer.Option(metavar="N", parser=version, help="As of this version.")
]
AtPosition = Annotated[int | None, typer.Option(metavar="N", help="As of this log position.")]
AtTime = Annotated[
    str | None,
    typer.Option(
        "--at", "--at-time", metavar="TIME", help="As of this date or ISO time, or '2h ago'."
    ),
]


@dataclass
class _OutputOptions:
    _json: JsonFlag = False


_with_json = with_options(_OutputOptions, last=True)


class Group(typer.Typer):
    def command(self, *arguments: Any, json: bool = True, **settings: Any) -> Callable[[F], F]:
        """Registers a command, which also takes --json unless `json` is false."""
        register = super().command(*arguments, **settings)

        def decorate(command: F) -> F:
            register(_with_json(command) if json else command)
            return command

        return decorate


def group(description: str) -> Group:
    return Group(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )


def collect_garbage_less() -> None:
    """Run the garbage collector less often. By default it rescans each batch many times."""
    gc.set_threshold(50_000)
    # Otherwise the interpreter spends a tenth of a second freeing classes and schemas at exit.
    atexit.register(gc.freeze)


def client() -> "Client":
    from minutebook import Client

    return Client(options.server, home=options.home, latest=True)


def async_client() -> "AsyncClient":
    from minutebook import AsyncClient

    return AsyncClient(options.server, home=options.home, latest=True)


def client_settings() -> "ClientSettings":
    from minutebook.connections.settings import ClientSettings

    return ClientSettings.load(options.home, server=options.server)


def runs_here() -> bool:
    """Whether no server is configured or running, so that this process must run agents itself."""
    from minutebook.connections.server_file import running_server

    settings = client_settings()
    return not (settings.server or running_server(settings.home))


def interrupt_on_sigterm() -> None:
    """Treat SIGTERM like Ctrl-C, so that a service manager can stop the command cleanly."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def versioned(typed: str, flagged: int | None = None) -> tuple[str, int | None]:
    """Split `ID@N` into id and version. `flagged` is the version from an option, if any."""
    name, at, rest = typed.rpartition("@")
    if not at or (":" in typed and not _VERSION.fullmatch(rest)):  # A key may contain an @.
        return typed, flagged
    if not (found := _VERSION.fullmatch(rest)):
        raise errors.InvalidArgument("Put a version number after the @, as in 4f1c@12.")
    if flagged not in (None, int(found[1])):
        raise errors.InvalidArgument("Give the version after @ or as an option, not both.")
    return name, int(found[1])


def resolve_if_given(book: "Client", given: str | None) -> str | None:
    """Resolve a session id, or return None for None.

    An empty string is refused, because it may come from an unset shell variable.
    """
    return None if given is None else resolve(book, given)


def resolve(book: "Client", given: str) -> str:
    from minutebook.client.ids import session_id

    if "@" in given and ":" not in given:
        raise errors.InvalidArgument(
            "This command takes a whole session; leave out the @ and its version."
        )
    return session_id(book, given)


def resolve_owner(book: "Client", given: str | None) -> str | None:
    """Resolve a name, an e-mail address or an id prefix to an id. `*` and None pass through."""
    if given is None or given == "*" or _ID.fullmatch(given):
        return given
    return book.find_person(given).id


def moment(typed: str | None, *, looking_back: bool = True) -> datetime | None:
    """Parse a typed time. Without a UTC offset, it is local time."""
    if typed is None:
        return None
    return time_parser.parse(typed, datetime.now(UTC), looking_back=looking_back)


def past(at: str | None, at_position: int | None) -> dict[str, Any]:
    return {"at_time": moment(at), "at_position": at_position}


def labels(typed: list[str] | None) -> dict[str, str]:
    return {key: value for key, _, value in (label.partition("=") for label in typed or ())}
