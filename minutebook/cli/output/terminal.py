"""Writes to a terminal or a pipe, escaping control characters in stored text."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from minutebook.cli.common import options, runs_here

if TYPE_CHECKING:  # Every command imports this module, and these take long to load.
    from pydantic import BaseModel
    from rich.console import Console
    from rich.text import Text

# Matches the C0 and C1 controls, which start escape sequences, and bidirectional marks.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_PIPE_COLUMNS = 160
SHORT_ID = 8


def escape_controls(text: str) -> str:
    """Escape control characters, as in `\\x1b`. Newlines and tabs are kept."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def cell(text: str | None, style: str = "") -> Text:
    """Return the text as one escaped line, with square brackets not treated as Rich markup."""
    from rich.text import Text

    return Text(
        escape_controls(" ".join((text or "").split())), style, no_wrap=True, overflow="ellipsis"
    )


def local(moment: datetime, pattern: str = "%Y-%m-%d %H:%M") -> str:
    try:
        return moment.astimezone().strftime(pattern)
    except (OverflowError, ValueError):
        return moment.isoformat()


def person(principal_id: str, name: str | None) -> str:
    """The name that a row gives for a principal, or else the start of their id.

    An id with a colon names a part of the server, such as `policy:budget`, and is shown whole.
    """
    return name or (principal_id if ":" in principal_id else principal_id[:SHORT_ID])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@cache
def console(*, stderr: bool = False) -> Console:
    """Return the console for standard output or standard error.

    If both go to the same terminal, they share a console, so that printed lines do not overwrite
    the progress bar.
    """
    from rich.console import Console

    piped = not (sys.stderr if stderr else sys.stdout).isatty()
    if stderr and not piped and os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno()):
        return console()
    return Console(
        stderr=stderr,
        highlight=False,
        markup=False,
        emoji=False,
        width=shutil.get_terminal_size((_PIPE_COLUMNS, 0)).columns if piped else None,
    )


def say(text: str | Text) -> None:
    """Print to standard output. A `str` is escaped here, and a `Text` must be escaped already."""
    from rich.text import Text

    shown = Text(escape_controls(text)) if isinstance(text, str) else text
    if console().is_terminal:
        console().print(shown, soft_wrap=True)
    else:
        # Rich would print the same plain text, but takes several times as long.
        print(shown.plain, flush=True)


def complain(text: str) -> None:
    console(stderr=True).print(escape_controls(text), soft_wrap=True)


def json_line(row: BaseModel | dict[str, object]) -> bytes:
    text = json.dumps(row, default=str) if isinstance(row, dict) else row.model_dump_json()
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode() + b"\n"


def print_json(row: BaseModel | dict[str, object]) -> None:
    write([json_line(row)])


def report(row: BaseModel | dict[str, Any], text: str) -> None:
    """Print a command's result: `row` with --json, and otherwise `text`."""
    if options.json:
        print_json(row)
    else:
        say(text)


def print_as_of(as_of: datetime | None) -> None:
    """Print the past time that a result describes. With --json, each row has `as_of` instead."""
    if as_of and not options.json:
        complain(f"As of {local(as_of, '%Y-%m-%d %H:%M:%S %z')}.")


def warn_if_no_server(done: str, needed_to: str) -> None:
    """Warn if there is no server, since the CLI's embedded stack has no scheduler or runner."""
    if runs_here():
        complain(
            f"{done}, but no server is running on this home to {needed_to}. "
            "Start one with 'minutebook serve'."
        )


def write(chunks: Iterable[bytes]) -> None:
    """Write and flush, so that a closed pipe is noticed now and not while Python is exiting."""
    sys.stdout.buffer.writelines(chunks)
    sys.stdout.buffer.flush()
