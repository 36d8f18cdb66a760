"""Reads an owner's memory and a tenant's review policy straight from the log."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from minutebook.domain import errors, limits
from minutebook.domain.events import Event
from minutebook.domain.memory import events as m
from minutebook.domain.memory import rules
from minutebook.domain.memory.commands import OfKey
from minutebook.domain.memory.state import Entry, Memory
from minutebook.domain.runs.choices import listed
from minutebook.domain.session.briefing import Recalled
from minutebook.store.log.event_log import Log

_KINDS: tuple[m.MemoryKind, ...] = ("fact", "skill")
_LINE_CHARS = 64
"""The characters that a memory adds to a prompt besides its own text."""


class Revision(NamedTuple):
    event: Event
    facts: m.MemoryRevised


def policy(log: Log, tenant: str) -> m.ReviewPolicySet:
    for stream_id in log.claims.holders_in(rules.policies_of(tenant), limit=1):
        if isinstance(facts := log.page(stream_id, 0, 1)[0].facts, m.ReviewPolicySet):
            return facts
    return m.ReviewPolicySet()


def partition(log: Log, owner: str, project: str | None) -> Memory | None:
    claim = rules.memory_claim(owner, project)
    found = log.aggregate(id_) if (id_ := log.claims.holders([claim]).get(claim)) else None
    return found if isinstance(found, Memory) else None


def partitions(log: Log, owner: str, project: str | None = None) -> list[Memory]:
    """Load an owner's memory for one project. "" means personal memory, and None means all."""
    if project is not None:
        only = partition(log, owner, log.owner_name_hasher(owner).name(project))
        return [only] if only else []
    found = map(log.aggregate, log.claims.holders_in(rules.memories_of(owner)))
    return [it for it in found if isinstance(it, Memory)]


def at_position(log: Log, memories: Iterable[Memory | None], position: int) -> list[Memory]:
    """Return the memories as they were at `position`, omitting those created later."""
    then = []
    for memory in filter(None, memories):
        if memory.position <= position:
            then.append(memory)
        elif version := log.rows.version_at(memory.id, position=position):
            then.append(log.as_of(memory, version))
    return then


def project_name(log: Log, stream_id: str, project: str | None) -> str:
    """A project's real name. The name behind a hashed alias is in the stream's first event."""
    if not (project and project.startswith("#")):
        return project or ""
    content = log.contents([(stream_id, 1)]).get((stream_id, 1))
    return content.names.get(project, project) if content and content.names else project


def text(log: Log, text_id: str | None) -> m.MemoryText | None:
    """Load a memory's text, or None if there is none or it was erased."""
    found = log.contents([(text_id, 1)]).get((text_id, 1)) if text_id else None
    return found if isinstance(found, m.MemoryText) else None


def proposal_of(log: Log, text_id: str) -> str:
    return log.page(text_id, 0, 1)[0].facts_as(m.TextWritten).proposal_id


def locate(
    log: Log, memories: list[Memory], wanted: OfKey, use: Literal["value", "history", "change"]
) -> tuple[Memory, str]:
    """Find a key's partition and slot.

    If several partitions have the key, a read prefers personal memory and a change is refused.
    """
    found: list[tuple[Memory, str]] = []
    for memory in memories:
        hasher = log.owner_name_hasher(memory.owner)
        for kind in [wanted.kind] if wanted.kind else _KINDS:
            if (slot := rules.slot_of(hasher, memory.project, kind, wanted.key)) in memory.entries:
                found.append((memory, slot))
    if use == "value":
        found = [(memory, slot) for memory, slot in found if memory.text_of(slot)] or found
    if use != "change":
        found = [(memory, slot) for memory, slot in found if not memory.project] or found
    if not found:
        raise errors.MemoryNotFound
    if len(found) > 1:
        field = "project" if len({memory.id for memory, _ in found}) > 1 else "kind"
        # Show aliases unresolved, because an error message must not hold content.
        places = listed(sorted({it.project or "'' (the person's own)" for it, _ in found}))
        said = f"Name the project: the key is in {places}."
        if field == "kind":
            said = "Name the kind: both a fact and a skill have this key."
        raise errors.InvalidArgument(said, field=field)
    return found[0]


def to_erase(log: Log, owner: str, wanted: OfKey) -> str:
    """Find the slot that has approved or proposed text for a key.

    Raises an error unless exactly one slot has such text.
    """
    hasher = log.owner_name_hasher(owner)
    projects = {hasher.name(wanted.project or "")}
    if wanted.project is None:
        projects |= {memory.project for memory in partitions(log, owner)}
    kinds = [wanted.kind] if wanted.kind else _KINDS
    slots = [rules.slot_of(hasher, it, kind, wanted.key) for it in projects for kind in kinds]
    found = [slot for slot in slots if log.claims.holders_in(rules.touching(slot), limit=1)]
    if not found:
        raise errors.MemoryNotFound(
            "No memory has this key. If the key was only proposed, name its project."
        )
    if len(found) > 1:
        said = "project: several memories have this key; give project ('' if personal) and kind."
        raise errors.InvalidArgument(said, field="project")
    return found[0]


def revision(log: Log, memory_id: str, version: int) -> Revision:
    [event] = log.fetch([(memory_id, version)]).values()
    if not isinstance(event.facts, m.MemoryRevised):
        raise TypeError(f"{event.type} is not a memory revision")
    return Revision(event, event.facts)


def history(log: Log, memory_id: str, version: int | None) -> Iterator[Revision]:
    """One key's revisions, from the one at `version` back to its first."""
    while version:
        yield (found := revision(log, memory_id, version))
        version = found.facts.previous


def numbered(log: Log, memory: Memory, slot: str, number: int) -> Revision:
    entry = memory.entries[slot]
    if not 1 <= number <= entry.number:
        raise errors.MemoryNotFound(f"The key's revisions run from 1 to {entry.number}.")
    return next(it for it in history(log, memory.id, entry.version) if it.facts.number == number)


def newest_first(memories: Iterable[Memory]) -> list[tuple[Memory, Entry]]:
    entries = [(memory, entry) for memory in memories for entry in memory.entries.values()]
    return sorted(entries, key=lambda it: -it[1].position)


def recall(log: Log, memories: Iterable[Memory | None]) -> tuple[list[Recalled], int]:
    """The newest active revisions that fit in a prompt, and the number left out."""
    active = [it for it in newest_first(filter(None, memories)) if it[1].text]
    versions: dict[str, list[int]] = {}
    room, left_out = limits.RECALL_CHARS.value, len(active)
    for memory, entry in active:
        if words := text(log, entry.text):
            room -= len(words.key) + len(words.value) + len(words.description) + _LINE_CHARS
            if room < 0:
                break
            versions.setdefault(memory.id, []).insert(0, entry.version)
        left_out -= 1
    return [Recalled(memory_id=id_, versions=it) for id_, it in versions.items()], left_out


def reaching(log: Log, owner: str, *project_names: str | None) -> list[Memory | None]:
    """The memories that a session receives: the person's, and its project's under each name."""
    return [partition(log, owner, each) for each in dict.fromkeys([None, *project_names])]
