"""Chooses the events whose content an evidence bundle withholds, while still proving them."""

import re
from collections.abc import Collection, Sequence

from minutebook.api.bundle_file import StatedStream
from minutebook.commands.privacy import side_files
from minutebook.commands.privacy.inline_originals import plan_for_holder
from minutebook.commands.privacy.line_copies import line_of
from minutebook.commands.privacy.redaction import repeating
from minutebook.domain import errors
from minutebook.domain.events import Event, Facts
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log, Ref
from minutebook.store.lookups.redactions import events_at, redacted_versions

_NAMED = re.compile(r"(?:([0-9a-f-]{1,36})@)?v?([0-9]{1,13})")
_LISTED_CHOICES = 5


def withheld(
    log: Log, streams: Sequence[StatedStream], named: Sequence[str]
) -> dict[str, set[int]]:
    """The versions to withhold, by stream: those in `named`, and any that would reveal their text.

    `streams` are in a statement's order.
    """
    found: dict[str, set[int]] = {it.stream_id: set() for it in streams}
    for stream_id, version in (_located(log, streams, text) for text in named):
        found[stream_id].add(version)
    if named:
        _add_repeats(log, streams, found)
        _add_bytes_in_parents(log, streams, found)
    for stream in streams:
        stream_id, versions = stream.stream_id, found[stream.stream_id]
        gone = {
            *redacted_versions(log, stream_id),
            *redacted_versions(log, stream_id, replaced=True),
        }
        versions |= _file_digests(log, stream_id, versions | gone)
        versions |= {*log.replacements(stream_id, versions).values()}
        found[stream_id] = {version for version in versions - gone if version <= stream.version}
    return found


def _add_repeats(log: Log, streams: Sequence[StatedStream], found: dict[str, set[int]]) -> None:
    """Adds what repeats a withheld message. Text passes from ancestors down, so they go first.

    A subagent starts from the words of the call that spawned it, and ends with those of the result.
    If either is withheld, so is all of the subagent, and so are the subagents below it.
    """
    lineage = [it for it in reversed(streams) if not it.subagent_of]
    spawned_in_secret: set[str] = set()
    for stream in (*lineage, *(it for it in streams if it.subagent_of)):
        versions = found[stream.stream_id]
        if stream.stream_id in spawned_in_secret:
            events = log.stream(stream.stream_id, up_to=stream.version, sealed=False)
            versions.update(it.version for it in events if it.has_content)
        elif versions and (session := log.load(stream.stream_id)) and not session.key_destroyed:
            versions |= repeating(log, session, versions)
            spawned_in_secret.update(_spawned_by(log, session, versions))
        claims = log.claims.in_scope(rules.copies_of(stream.stream_id)) if versions else []
        for at, copy in [rules.copy_in(claim) for claim, _ in claims]:
            if at in versions and copy.stream_id in found:
                found[copy.stream_id].add(copy.version)


def _below(log: Log, session_id: str) -> set[str]:
    """The session's subagents at any depth, including those below a deleted one."""
    found, waiting = {session_id}, [session_id]
    while waiting:
        if parent := log.load(waiting.pop(), fresh=False):
            waiting += (new := set(log.spawned(parent.id, parent.origin.key)) - found)
            found |= new
    return found


def _spawned_by(log: Log, parent: Session, versions: Collection[int]) -> set[str]:
    """The subagents whose spawning call or its result is at one of the versions, and theirs."""
    messages = (it.facts for it in events_at(log, parent.id, versions))
    appended = [it for it in messages if isinstance(it, e.MessageAppended)]
    calls = {call.id for it in appended for call in it.calls}
    calls |= {result.id for it in appended for result in it.results}
    if not calls:
        return set()
    links = (
        it.facts_as(e.SubagentLinked) for it in log.of_type([parent.id], e.SubagentLinked.type)
    )
    linked = {name for it in links if it.call_id in calls for name in (it.child_id, it.child_key)}
    children = filter(None, map(log.load, log.spawned(parent.id, parent.origin.key)))
    return {
        id_
        for it in children
        if it.origin.spawn_call_id in calls or (linked - {None}) & {it.id, it.origin.key}
        for id_ in _below(log, it.id)
    }


def _add_bytes_in_parents(
    log: Log, streams: Sequence[StatedStream], found: dict[str, set[int]]
) -> None:
    """Adds what a parent stores of its subagents' withheld messages: lines, and side files."""
    imported: list[Event] = []
    stems: set[str] = set()
    for stream in (it for it in streams if it.subagent_of and found[it.stream_id]):
        own = subagent.sources if (subagent := log.load(stream.stream_id)) else {}
        for event in events_at(log, stream.stream_id, found[stream.stream_id]):
            stems |= side_files.stems_in(log, [event])
            if (line := line_of(event)) and line.id not in own:
                imported.append(event._replace(sealed=None))
    for holder in filter(None, map(log.load, found)) if imported or stems else ():
        if not holder.key_destroyed:
            share = [it for it in imported if (line := line_of(it)) and line.id in holder.sources]
            lines = plan_for_holder(log, holder, share).gone if share else []
            files = side_files.with_stems(log, holder, stems)
            found[holder.id].update(it.version for it in (*lines, *files))


def _located(log: Log, stated: Sequence[StatedStream], text: str) -> Ref:
    """Parse `12` or `4f1c@12`. A bare version never means a subagent's."""
    if not (named := _NAMED.fullmatch(text.strip().lower())):
        raise _refusal("give a version, as 12 or as 4f1c@12")
    prefix, version = named[1] or "", int(named[2])
    meant = (it for it in stated if it.stream_id.startswith(prefix) and version <= it.version)
    streams = [it.stream_id for it in meant if prefix or not it.subagent_of]
    if len(streams) > 1:
        choices = " or ".join(f"{id_[:8]}@{version}" for id_ in streams[:_LISTED_CHOICES])
        raise _refusal(f"version {version} is ambiguous between several sessions; give {choices}")
    if not (streams and version):
        raise errors.VersionNotFound(f"The bundle has no version {named[0]} to withhold.")
    [event] = log.stream(streams[0], after=version - 1, up_to=version, sealed=False)
    if not event.has_content:
        raise _refusal(f"version {version} is a {event.type}, which has no content")
    return streams[0], version


def _file_digests(log: Log, stream_id: str, hidden: Collection[int]) -> set[int]:
    """Return the versions of the import events whose file hash covers a hidden line.

    Such a hash would let someone confirm a guess at the line's text.
    """
    if not hidden:
        return set()
    first_hidden: dict[tuple[str, int], int] = {}
    marks, indexes = [], set()
    for event in log.stream(stream_id, sealed=False):
        if isinstance(event.facts, e.SourceAdvanced):
            marks.append((event.version, event.facts.source))
        elif event.version in hidden and (line := line_of(event)):
            first_hidden.setdefault((line.id, line.generation), line.start)
        elif _is_index(event.facts):
            indexes.add(event.version)
    # Any version of a document may have had the text, and its indexes have its pieces' hashes.
    if any(generation == pieces.GENERATION for _, generation in first_hidden):
        return indexes | {version for version, _ in marks}
    return {
        version
        for version, read in marks
        if read.end >= first_hidden.get((read.id, read.generation), read.end + 1)
    }


def _is_index(facts: Facts) -> bool:
    if not isinstance(facts, e.StateRecorded):
        return False
    return facts.namespace == pieces.NAMESPACE and not facts.tags


def _refusal(problem: str) -> errors.InvalidArgument:
    return errors.InvalidArgument(f"withhold: {problem}.", field="withhold")
