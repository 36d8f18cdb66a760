"""The options with which every verifying command is told whom to trust."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from minutebook.cli.shared_options import with_options
from minutebook.domain import errors

if TYPE_CHECKING:
    from minutebook.wire.notes import PublicKey
    from minutebook.wire.trust import Trust
    from minutebook.wire.witness_policy import Witness, WitnessPolicy


@dataclass(frozen=True)
class TrustOptions:
    keys: Annotated[
        list[str] | None,
        Option(
            "--key",
            metavar="KEY",
            help="The log's public key, or a file that holds it. May be repeated.",
        ),
    ] = None
    policy: Annotated[
        Path | None,
        Option(metavar="FILE", help="A witness policy: the witnesses' keys, and their quorum."),
    ] = None
    witnesses: Annotated[
        list[str] | None,
        Option(
            "--witness",
            metavar="KEY",
            help="Instead of --policy: a witness's key, or 'KEY URL', or a file that holds "
            "either. May be repeated.",
        ),
    ] = None
    quorum: Annotated[
        str | None,
        Option(metavar="COUNT", help="How many of each --witness must cosign. Default: all."),
    ] = None
    timestamp_roots: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="A timestamp authority's certificates, to prove when the events existed. "
            "May be repeated.",
        ),
    ] = None


with_trust = with_options(TrustOptions)
"""Gives a command the options. The command takes a `typer.Context`, and calls `trust_of`."""


def trust_of(
    context: Context, default_keys: "Callable[[], list[PublicKey]] | None" = None
) -> "Trust":
    """What the options say. Unless there are `default_keys`, they must give a key of the log."""
    from minutebook.store.proofs.timestamps import read_roots
    from minutebook.wire.trust import Trust

    given = TrustOptions(**{it.name: context.params[it.name] for it in fields(TrustOptions)})
    keys, policy = public_keys(given.keys or []), _policy(given)
    if not (keys or policy.logs):
        if default_keys is None:
            raise errors.InvalidArgument("Give the log's public key with --key.")
        keys = default_keys()
    roots = [it for file in given.timestamp_roots or () for it in read_roots(Path(file))]
    return Trust(keys, policy, roots)


def public_keys(given: list[str]) -> list["PublicKey"]:
    return [key for each in given for key in _public_keys(each)]


def unwrapped(text: str, field: str) -> str:
    """Return `field` if the text was saved with --json, and otherwise the text itself."""
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        return str(json.loads(text)[field])
    return text


def _public_keys(given: str) -> list["PublicKey"]:
    """One key, or all that 'audit key --all' lists."""
    from minutebook.wire.notes import PublicKey

    lines = unwrapped(text := _text_or_file(given), "public_key").strip().split("\n")
    with suppress(ValueError, KeyError, TypeError, RecursionError):
        lines += map(str, json.loads(text)["retired_keys"])
    try:
        return list(map(PublicKey.parse, lines))
    except errors.InvalidArgument:
        problem = "does not hold" if os.path.exists(given) else "is neither a file nor"
        raise errors.InvalidArgument(
            f"{given} {problem} a public key as 'minutebook audit key' prints it."
        ) from None


def _policy(given: TrustOptions) -> "WitnessPolicy":
    from minutebook.store.proofs.checkpoints import read_policy
    from minutebook.wire.witness_policy import WitnessPolicy

    if given.policy and (given.witnesses or given.quorum is not None):
        raise errors.InvalidArgument("Give either --policy, or --witness and --quorum.")
    if given.policy:
        return read_policy(Path(given.policy))
    if given.witnesses:
        quorum = "all" if given.quorum is None else given.quorum
        return WitnessPolicy.of(list(map(_witness, given.witnesses)), quorum)
    if given.quorum is not None:
        raise errors.InvalidArgument("--quorum needs at least one --witness.")
    return WitnessPolicy()


def _witness(given: str) -> "Witness":
    from minutebook.wire.witness_policy import Witness

    try:
        return Witness.parse(None, *(_text_or_file(given).strip().split(maxsplit=1) or [""]))
    except errors.InvalidArgument as error:
        raise errors.InvalidArgument(f"--witness {given}: {error}") from None


def _text_or_file(given: str) -> str:
    from minutebook.store.proofs.checkpoints import read_note

    return read_note(Path(given)) if os.path.exists(given) else given
