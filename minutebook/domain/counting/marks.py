"""Marks, by which a conversation's telemetry and its transcript file recognise each other's counts.

The two have no id in common for a run, and often none for a response. So each marks what it has
counted under a name that the other can work out too. Such a name may also fit something else in the
conversation, which is why a mark is matched only by the other account, and never by its own.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from minutebook.domain.name_hasher import Digest

HARNESSES = ("claude-code", "codex", "gemini-cli")
"""The agents that send telemetry under the id that their files give the conversation."""
_RUN_SECONDS = 2
_BY_TELEMETRY, _BY_FILE = ":t", ":f"


class Marks(NamedTuple):
    """Each mark is the digest of a tally."""

    own: str
    theirs: Sequence[str]
    """The marks that the other account would have left for the same thing."""


def named(digest: Digest, name: str, *, by_telemetry: bool) -> Marks:
    return _marks([digest("mark", name)], by_telemetry)


def of_run(digest: Digest, started: datetime, *, by_telemetry: bool) -> Marks:
    """A file dates a run a moment before its prompt, which is when telemetry does."""
    period = int(started.timestamp()) // _RUN_SECONDS
    periods = period, period - 1 if by_telemetry else period + 1
    return _marks([digest("mark", f"run {it}") for it in periods], by_telemetry)


def is_telemetrys(digest: str) -> bool:
    return digest.endswith(_BY_TELEMETRY)


def _marks(digests: Sequence[str], by_telemetry: bool) -> Marks:
    own, theirs = (_BY_TELEMETRY, _BY_FILE) if by_telemetry else (_BY_FILE, _BY_TELEMETRY)
    return Marks(digests[0] + own, [it + theirs for it in digests])
