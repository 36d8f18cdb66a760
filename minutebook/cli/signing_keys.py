"""`minutebook audit key` and `audit rotate-key`."""

from typing import Annotated

from typer import Option

from minutebook.cli.common import client
from minutebook.cli.operations.status import store_settings
from minutebook.cli.output import terminal
from minutebook.cli.privacy.erasure import Yes, confirm


def key(
    every: Annotated[
        bool, Option("--all", help="Also list each retired key, with the last size it may sign.")
    ] = False,
) -> None:
    """Print the public key that checkpoints are verified with."""
    from minutebook.wire.notes import PublicKey

    with client() as book:
        signed = book.checkpoint(stored=True)
    if signed.refusal:
        terminal.complain(signed.refusal)
    keys = signed.keys_after([PublicKey.parse(signed.public_key)])
    retired = [str(it) for it in keys if it.last_size is not None]
    if every:
        row = {"public_key": signed.public_key, "retired_keys": retired}
        return terminal.report(row, "\n".join([signed.public_key, *retired]))
    terminal.report({"public_key": signed.public_key}, signed.public_key)
    if retired:
        terminal.complain(
            f"The log has {terminal.counted(len(retired), 'retired key')}. To verify older "
            "bundles and receipts too, save the output of 'minutebook audit key --all'."
        )


def rotate_key(yes: Yes = False) -> None:
    """Hand over to a new signing key, while the log stays in use. Both keys sign the handover."""
    from minutebook.host.startup import signing
    from minutebook.host.store import opened

    settings = store_settings()
    path = signing.signing_key_path(settings)
    confirm(f"Retire the log's signing key, and replace it in {path}?", yes)
    with opened(settings, read_models=False) as store:
        handover, is_removed = signing.signer(settings, store.log).rotate()
    lines = [
        f"The log is now signed by {handover.new}",
        f"The old key signs nothing past position {handover.last_size:,}. Whoever holds it as the "
        "log's public key can still verify everything.",
        f"Back up {path} now."
        if is_removed
        else f"{path} could not be replaced, so it still has the retired key. Remove that line.",
    ]
    if settings.database_url:
        lines.append("A jobs process signs nothing until its own key file has the new key.")
    lines.append("If the log has witnesses, 'minutebook audit witnesses' shows what to tell them.")
    row = {"public_key": str(handover.new), "retired_key": str(handover.old)}
    terminal.report(
        {**row, "last_size": handover.last_size, "handover": handover.note, "removed": is_removed},
        "\n".join(lines),
    )
