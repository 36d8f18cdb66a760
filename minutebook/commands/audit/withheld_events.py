"""Chooses the events whose content an evidence bundle withholds, while still proving them."""

import re
from collections.abc import Collection, Mapping, Sequence

from minutebook.commands.privacy.line_copies import line_of
from minutebook.commands.privacy.redaction import repeating
from minutebook.domain import errors
from minutebook.domain.events import Facts
from minutebook.domain.privacy import erasure as rules
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces
from minutebook.store.log.event_log import Log, Ref
from minutebook.store.lookups.redactions import redacted_versions

_NAMED = re.compile(r"(?:([0-9a-f-]{1,36})@)?v?([0-9]{1,13})")


def withheld(log: Log, lineage: Mapping[str, int], named: Sequence[str]) -> dict[str, list[int]]:
    """The versions to withhold, by stream: those in `named`, and any that would reveal their text.

    `lineage` maps each stream to its last version in the bundle, starting with the session itself.
    """
    wanted = [_located(log, lineage, text) for text in named]
    found: dict[str, list[int]] = {}
    copies: list[Ref] = []
    for stream_id, last in reversed(list(lineage.items())):
        versions = {version for id_, version in (*wanted, *copies) if id_ == stream_id}
        if versions and (session := log.load(stream_id)):
            versions |= repeating(log, session, versions)
            claims = log.claims.in_scope(rules.copies_of(stream_id))
            made = [copy for at, copy in (rules.copy_in(it) for it, _ in claims) if at in versions]
            versions |= {copy.version for copy in made if copy.stream_id == stream_id}
            copies += [(copy.stream_id, copy.version) for copy in made]
        redacted = {*redacted_versions(log, stream_id)}
        masked = {*redacted_versions(log, stream_id, replaced=True)}
        versions |= _file_digests(log, stream_id, versions | redacted | masked)
        versions |= {*log.replacements(stream_id, versions).values()}
        found[stream_id] = sorted(
            version for version in versions - redacted - masked if version <= last
        )
    return found


def _located(log: Log, lineage: Mapping[str, int], text: str) -> Ref:
    """Parse `12` or `4f1c@12`. A bare version may be ambiguous between a fork and its ancestors."""
    if not (named := _NAMED.fullmatch(text.strip().lower())):
        raise _refusal("give a version, as 12 or as 4f1c@12")
    prefix, version = named[1] or "", int(named[2])
    streams = [id_ for id_, last in lineage.items() if id_.startswith(prefix) and version <= last]
    if len(streams) > 1:
        choices = " or ".join(f"{id_[:8]}@{version}" for id_ in streams)
        raise _refusal(
            f"version {version} is ambiguous between the fork and its ancestors; give {choices}"
        )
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
