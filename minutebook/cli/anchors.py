"""`minutebook audit anchors` and `minutebook audit witnesses`."""

import shlex
from contextlib import suppress
from typing import TYPE_CHECKING

from minutebook.cli.common import client
from minutebook.cli.output import terminal
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.api.anchors import AnchorStatus

AFTER_A_RESTORE = (
    "The log's origin has changed. If the log has witnesses, 'minutebook audit witnesses' shows "
    "what each must be told."
)


def anchors() -> None:
    """Show the state of each witness, timestamp authority and bucket that gets checkpoints."""
    with client() as book:
        found = book.anchors().anchors
    for status in found:
        terminal.report(status.model_dump(mode="json"), f"{status.kind:<10} {_described(status)}")
    if not found:
        terminal.complain("No outside party is sent this log's checkpoints.")


def witnesses() -> None:
    """Show what witnesses must be told: at first, and after a restore, a recovery or a new key."""
    with client() as book:
        with suppress(errors.NotSignedYet, errors.SigningRefused):
            book.checkpoint()  # This creates the key of a new log, and tries each witness.
        log = book.anchors()
    if not log.public_key:
        raise errors.NotSignedYet(position=1)
    found = [it for it in log.anchors if it.kind == "witness"]
    to_tell = [it.name for it in found if it.state != "ok" or it.lag_events]
    of_origin = ["-db", "DATABASE", "-origin", log.origin]
    commands = [
        shlex.join(["witnessctl", "add-log", *of_origin]),
        shlex.join(["witnessctl", "add-key", *of_origin, "-key", log.public_key]),
    ]
    lines = [f"Origin:     {log.origin}", f"Public key: {log.public_key}", *map(_described, found)]
    if found and not to_tell:
        lines.append("Every witness knows this origin and key.")
    else:
        lines.append(
            f"Send the origin and the key to {', '.join(to_tell) or 'each witness'}. The operator "
            "of a litewitness runs these commands, with the path of its database for DATABASE. "
            "If it knows the origin, as after a key rotation, only the second is needed:"
        )
        lines += [f"  {command}" for command in commands]
        lines.append("Then run this command again, which tries each witness at once.")
    if log.retired_keys:
        lines.append("Each witness should forget the retired keys, if it still has them:")
        lines += [
            f"  {shlex.join(['witnessctl', 'del-key', *of_origin, '-key', key])}"
            for key in log.retired_keys
        ]
    row = {"origin": log.origin, "public_key": log.public_key, "to_tell": to_tell}
    row["retired_keys"] = log.retired_keys
    states = [it.model_dump(mode="json") for it in found]
    terminal.report({**row, "commands": commands, "witnesses": states}, "\n".join(lines))


def _described(status: "AnchorStatus") -> str:
    said = f"{status.name}: {status.state}"
    if status.accepted_at:
        said += f"; it accepted size {status.size:,} at {status.accepted_at:%Y-%m-%d %H:%M:%S} UTC"
    return f"{said}. {status.problem}".strip()
