"""Everything that one seed's run left to judge.

An *era* is the time between two losses of the log's end, by a restore or an asynchronous failover.
Each has its own log, and a try belongs to the era in which it ended.
"""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

Outcome = Literal["done", "refused", "unknown"]
Tables = dict[str, list[str]]
"""The rows of each read model's tables, as text."""


@dataclass
class Attempt:
    """One try of a command. It is unknown until it is answered."""

    command: str
    """Shared by the tries of one command, and by the events that it causes."""
    method: str
    era: int = 0
    outcome: Outcome = "unknown"
    code: str = ""
    lease: int | None = None
    receipt: int | None = None
    """The position that an append's receipt named."""
    began: float = 0.0
    ended: float | None = None


class Read(NamedTuple):
    """A query after the same client's write, and the version of the session that each had."""

    model: str
    session_id: str
    wrote: int
    saw: int


@dataclass(frozen=True)
class Event:
    position: int
    epoch: str
    recorded_at: int
    envelope: bytes
    content_digest: bytes | None
    sealed_digest: bytes | None
    """Of the content that is stored now."""
    leaf_hash: str

    @cached_property
    def header(self) -> dict[str, Any]:
        return dict(json.loads(self.envelope))

    @property
    def stream_id(self) -> str:
        return str(self.header["stream_id"])

    @property
    def version(self) -> int:
        return int(self.header["version"])

    @property
    def type(self) -> str:
        return str(self.header["type"])

    @property
    def facts(self) -> dict[str, Any]:
        return dict(self.header["facts"])

    @property
    def command(self) -> str | None:
        """Claims and erasures take no trace id, so they are known by their effect."""
        if self.type == "session.run_claimed":
            return str(self.facts["runner"])
        if self.type == "session.key_destroyed":
            return erasure_of(self.stream_id)
        return self.header.get("trace_id")


def erasure_of(session_id: str) -> str:
    return f"erase/{session_id}"


@dataclass
class Log:
    """As an era ended."""

    events: list[Event]
    live_keys: set[str]
    checkpoints: list[str]
    public_key: str


class Restore(NamedTuple):
    """What `minutebook store restore` reported."""

    position: int
    epoch: str
    last_signed: int
    lost_events: int


class Failover(NamedTuple):
    """An asynchronous one, to a standby that had the log up to `position`."""

    position: int


@dataclass
class Watch:
    """From the start of the log, across reconnections, until its cursor expired or the end."""

    watcher: str
    leaf_hashes: list[str] = field(default_factory=list)
    expired: bool = False


class Record(NamedTuple):
    """From the topic. A watermark has no `stream_id`."""

    partition: int
    offset: int
    follows: int
    position: int
    leaf_hash: str
    stream_id: str | None
    intact: bool = True


class Fault(NamedTuple):
    kind: str
    target: str
    began: float
    ended: float
    bit: bool


@dataclass
class History:
    attempts: list[Attempt] = field(default_factory=list)
    reads: list[Read] = field(default_factory=list)
    watches: list[Watch] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    logs: list[Log] = field(default_factory=list)
    losses: list[Restore | Failover] = field(default_factory=list)
    """What ended each era but the last."""
    watched_through: int = 0
    """The log's end while the gateways were still up."""
    live: Tables = field(default_factory=dict)
    rebuilt: Tables = field(default_factory=dict)
    troubles: list[str] = field(default_factory=list)
    """What did not recover in time, and the defects that processes logged."""

    @property
    def era(self) -> int:
        return len(self.losses)
