"""The aggregates for a proposal, a person's or a project's memory, and a reflection attempt."""

from typing import Any, Literal

from minutebook.domain import errors
from minutebook.domain.aggregate import Aggregate
from minutebook.domain.events import Event, Facts
from minutebook.domain.memory import events as m
from minutebook.domain.runs.choices import Choices
from minutebook.domain.session.events import EventRef
from minutebook.domain.values import Model

ProposalState = Literal["staged", "rejected", "promoted", "conflicted", "undone"]
AttemptState = Literal["running", "proposed", "nothing", "failed", "abandoned"]
STATE_AFTER: dict[type[Facts], ProposalState] = {
    m.ProposalStaged: "staged",
    m.ProposalRejected: "rejected",
    m.ProposalPromoted: "promoted",
    m.ProposalConflicted: "conflicted",
    m.ProposalUndone: "undone",
}


class Proposal(Aggregate):
    begins_with = m.ProposalStaged
    missing = errors.ProposalNotFound
    shape = "proposal/1"

    staged: m.ProposalStaged
    state: ProposalState = "staged"
    revisions: list[EventRef] = []
    """The revisions of memory that promoting the proposal wrote."""

    @property
    def project(self) -> str | None:
        return self.staged.project

    @property
    def texts(self) -> list[str]:
        return [operation.text for operation in self.staged.operations if operation.text]

    @classmethod
    def changes(cls, before: "Proposal | None", event: Event) -> dict[str, Any]:
        match facts := event.facts:
            case m.ProposalStaged():
                return {"staged": facts}
            case m.ProposalPromoted():
                return {"state": "promoted", "revisions": facts.revisions}
        return {"state": STATE_AFTER[type(facts)]} if type(facts) in STATE_AFTER else {}


class Entry(Model):
    """A key's latest revision. It is kept after a removal, so that revision numbers continue."""

    kind: m.MemoryKind
    number: int
    version: int
    position: int
    text: str | None = None
    removed_at: int | None = None
    """The version of the key's latest removal that was not itself an undo."""


class Memory(Aggregate):
    begins_with = m.MemoryOpened
    missing = errors.MemoryNotFound
    shape = "memory/1"

    project: str | None = None
    entries: dict[str, Entry] = {}

    @property
    def active(self) -> dict[str, Entry]:
        return {slot: entry for slot, entry in self.entries.items() if entry.text}

    def text_of(self, slot: str) -> str | None:
        return self.entries[slot].text if slot in self.entries else None

    @classmethod
    def changes(cls, before: "Memory | None", event: Event) -> dict[str, Any]:
        facts = event.facts
        if before and isinstance(facts, m.MemoryRevised):
            said = facts.model_dump(include={"kind", "number", "text"})
            last = before.entries.get(facts.slot)
            removes = not facts.text and facts.cause != "undone"
            said["removed_at"] = event.version if removes else last and last.removed_at
            entry = Entry(**said, version=event.version, position=event.position)
            return {"entries": before.entries | {facts.slot: entry}}
        return {"project": facts.project} if isinstance(facts, m.MemoryOpened) else {}


class Attempt(Aggregate):
    begins_with = m.AttemptQueued
    missing = errors.AttemptNotFound
    shape = "attempt/1"

    source: EventRef | None = None
    project: str | None = None
    choices: Choices
    proposer: str
    session_id: str
    tries: int = 1
    ended: m.AttemptEnded | None = None
    ended_version: int = 0

    @property
    def state(self) -> AttemptState:
        return self.ended.outcome if self.ended else "running"

    @classmethod
    def changes(cls, before: "Attempt | None", event: Event) -> dict[str, Any]:
        match facts := event.facts:
            case m.AttemptQueued():
                return dict(facts)
            case m.AttemptRetried() if before:
                return dict(facts, tries=before.tries + 1, ended=None, ended_version=0)
            case m.AttemptEnded():
                return {"ended": facts, "ended_version": event.version}
        return {}
