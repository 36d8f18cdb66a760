"""Prints a failed verification as JSON, for every command that verifies."""

from collections.abc import Iterator
from contextlib import contextmanager

from minutebook.cli.common import options
from minutebook.cli.output import terminal
from minutebook.domain import errors


@contextmanager
def failure_as_json() -> Iterator[None]:
    try:
        yield
    except (
        errors.VerificationFailed,
        errors.CheckpointUntrusted,
        errors.LogWentBack,
        errors.SigningRefused,
    ) as error:
        if options.json:
            facts = {k: v if k == "problem" else int(v) for k, v in error.details.items()}
            terminal.print_json({"ok": False, "code": error.code, **facts})
        raise
