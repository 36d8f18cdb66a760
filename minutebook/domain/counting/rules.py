"""Decides which of an append's responses, tool calls, runs and messages are copies.

Every copy is `inherited`, which keeps it out of the totals. If the owner has the original in a
session, the copy is left out of its own session's row too. Otherwise the original was deleted or
is someone else's, so the copy is `counted_elsewhere`, and its session looks like any other.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from minutebook.domain import entries as n
from minutebook.domain.counting.counts import Counts, Reported
from minutebook.domain.counting.identities import Countable, Identity, prompt_tokens
from minutebook.domain.counting.tally import NO_USAGE, Tally, beyond, larger, smaller
from minutebook.domain.events import Claim
from minutebook.domain.messages import ToolCallPart, Usage
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.domain.session.telemetry import is_retold, is_telemetry

UsageEvent = e.UsageRecorded | e.UsageCorrected


class Verdict(NamedTuple):
    facts: Mapping[str, Any] = {}
    """The facts that mark the whole message as a copy."""
    parts: frozenset[int] = frozenset()
    """If only some of the message's calls or failed results are copies, their parts' numbers."""


ORIGINAL = Verdict()


def response_digests(entry: n.UsageReport, naming: NameHasher) -> list[str]:
    """The digests that a session may know the response by, starting with the usual one."""
    ids = [entry.response_id, entry.former_id, _qualified(entry)] if entry.response_id else []
    return [naming.for_owner("response", id_) for id_ in ids if id_]


def response_claims(owner: str, session_id: str, digest: str) -> tuple[Claim, Claim]:
    """A session that knows a response holds the first claim or, if that was taken, the second."""
    return Claim(owner, digest), Claim(session_id, "$" + digest)


def _qualified(entry: n.UsageReport) -> str:
    """The id for a live response whose own id turns out to be that of an earlier response."""
    is_doubtful = entry.message_id and not entry.source
    return f"{entry.response_id}\0{entry.message_id}" if is_doubtful else ""


class Counter:
    """Applies the rules to one session's entries, which it knows by their index."""

    def __init__(
        self,
        session: Session,
        naming: NameHasher,
        identities: Mapping[int, Identity],
        counts: Counts,
    ) -> None:
        self._session = session
        self._naming = naming
        self._identities = identities
        self._counts = counts
        counts.keys[session.id] = naming.for_stream
        self._is_linked = session.copied_from is not None
        self._copied_responses: dict[str, str] = {}
        """For each copied message that names its response, by its id, who has the original."""
        # Two sessions can begin with the same prompt at the same time. So a message is a copy only
        # of a session that shares a random message id, a response or a call with this one.
        self._originals = {session.copied_from}
        for it in identities.values() if counts.holders else ():
            holder = counts.holders.get(Claim(session.owner, it.message)) if it.message else None
            if holder and (it.names_a_response or self._is_counted(it)):
                self._originals.add(holder)

    def message(self, index: int, entry: n.NewMessage) -> Verdict:
        if not (identity := self._identities.get(index)):
            return ORIGINAL
        own_id, counts = self._session.id, self._counts
        if identity.message:
            if identity.aliases:
                self._originals.add(self._holder_of_alias(identity))
            holder = counts.take(Claim(self._session.owner, identity.message), own_id)
            if holder != own_id and holder in self._originals:
                return self._copy_of(holder, entry, identity)
        copies = {}
        for number, thing in identity.counted.items():
            if self._is_edited(entry, number):
                copies[number] = own_id
            elif counted_by := self._count(thing, identity, entry):
                copies[number] = counted_by
        # A call that a runner records is being made now, whatever its id.
        if not copies or self._session.live.run:
            counts.take_doubts()  # The message counts, so no total lacks anything.
            return ORIGINAL
        holder = min(copies.values())
        if len(copies) < len(identity.counted) or (holder == own_id and self._supersedes(entry)):
            return Verdict(parts=frozenset(copies))
        if holder == own_id or (entry.source and holder in counts.own_sessions):
            return Verdict({"inherited": True, "copy_of": holder})
        return Verdict({"inherited": True, "counted_elsewhere": True})

    def is_copied_run(self, index: int, entry: n.RunStart) -> bool:
        identity = self._identities.get(index)
        return bool(identity and self._count(identity.counted[0], identity, entry))

    def usage(
        self, index: int, entry: n.UsageReport, source: e.SourceRange | None
    ) -> Iterator[UsageEvent]:
        """Yields the events for a report, of which the session counts what no other session has.

        A copy that is more complete than the original therefore adds the difference.
        """
        own_id, counts = self._session.id, self._counts
        response = self._response_digest(entry)
        earlier = counts.reported.get((own_id, response or ""))
        facts: dict[str, Any] = {
            "source": source,
            "response": response,
            "message_id": self._naming.message_id(entry.message_id) or None,
            "model": self._naming.name(entry.model),
        }
        if entry.inherited and not earlier:
            yield e.UsageRecorded(usage=entry.usage, inherited=True, **facts)
            return
        source_id = source.id if source else None
        reported = _merged(earlier, entry.usage, source_id)
        if earlier and reported == earlier.usage:
            return
        identity = self._identities.get(index)
        tally, holder = self._tally(identity, earlier), None
        if tally and identity:
            if not earlier:
                self._credit_original(tally, identity, entry)
            if not earlier or earlier.source_id == source_id:
                holder = self._counted_whole_by(identity.counted[0], tally, entry, reported)
        before, counted, others = (
            (None, None, {holder: reported}) if holder else self._share(tally, earlier, reported)
        )
        if tally and identity and not earlier:
            if others:
                counts.note_doubt(tally, identity.counted[0])
            else:
                self._note_first(identity.counted[0], tally)
        facts["tally"] = digest = tally.digest if tally else None
        has_original = not counts.own_sessions.isdisjoint(others) or own_id in others
        if response:
            first = earlier[2:] if earlier else (source_id, facts["message_id"])
            counts.reported[own_id, response] = Reported(reported, digest, *first)
            has_original = self._note(response) != own_id or has_original
        if others:
            was_copied = beyond(earlier.usage, [before or NO_USAGE]) if earlier else NO_USAGE
            copied = beyond(reported, [counted or NO_USAGE, was_copied])
            copied = copied if earlier or counted else reported
            yield e.UsageRecorded(
                usage=copied,
                reported=None if copied == reported else reported,
                inherited=True,
                counted_elsewhere=not has_original,
                **facts,
            )
        if counted is None:
            return
        is_whole = counted is reported or counted == reported
        facts |= {"usage": counted, "reported": None if is_whole else reported}
        if before is None:
            yield e.UsageRecorded.unchecked(facts)
        elif counted != before:
            yield e.UsageCorrected(previous=before, **facts)

    def _copy_of(self, holder: str, entry: n.NewMessage, identity: Identity) -> Verdict:
        """The verdict on a message that another of the owner's sessions has too."""
        counts = self._counts
        if identity.names_a_response:
            self._copied_responses[entry.id] = holder
        # A copy's calls can have other digests, which must be known after the original has gone.
        for tally in (counts.tally(it.digest) for it in identity.counted.values()):
            if not (tally.shares or tally.stored):
                counts.count(tally, holder)
        links = not self._is_linked and (self._session.id, holder) not in counts.descendants
        self._is_linked |= links
        return Verdict({"inherited": True, "copy_of": holder, "links_session": links})

    def _credit_original(self, tally: Tally, identity: Identity, entry: n.UsageReport) -> None:
        """Notes who counted a response, if another of the owner's sessions did under other ids."""
        holder = self._holder_of_alias(identity) or self._copied_responses.get(entry.message_id)
        if holder and not (tally.shares or tally.stored):
            self._counts.count(tally, holder, entry.usage)
            self._counts.own_sessions.add(holder)

    def _counted_whole_by(
        self, thing: Countable, tally: Tally, entry: n.UsageReport, reported: Usage
    ) -> str | None:
        """The session that counted a response under a name that its tally does not have.

        Two accounts of a response may divide its tokens differently, so the second adds nothing.
        """
        if thing.counted_by:
            return thing.counted_by
        if not (holder := self._marked_by(thing, entry)) or tally.shares.keys() - {holder}:
            return None
        self._counts.count(tally, holder, larger(tally.shares.get(holder, NO_USAGE), reported))
        return holder

    def _marked_by(self, thing: Countable, entry: n.Entry) -> str | None:
        """The session that counted the thing from its conversation's other account."""
        if not thing.marks:
            return None
        own = self._counts.tally(thing.marks.own)
        if self._session.id in own.stored.keys() - own.shares.keys():
            return None  # A reparse is counting again what this account counted first.
        for digest in thing.marks.theirs:
            for holder in self._counts.tally(digest).shares:
                # Telemetry brings only what its session's file lacks, whatever ids that reuses.
                if holder != self._session.id or _is_later_account(entry):
                    return holder
        return None

    def _note_first(self, thing: Countable, tally: Tally) -> None:
        """Leaves what a later copy is recognised by, now that the session has counted the thing."""
        self._counts.note_occasion(tally, thing)
        if thing.marks and not (mark := self._counts.tally(thing.marks.own)).shares:
            self._counts.count(mark, self._session.id)

    def _supersedes(self, entry: n.NewMessage) -> bool:
        """Whether the message stands in for one from telemetry, whose calls stay counted."""
        return self._session.has_telemetry and _is_later_account(entry)

    def _holder_of_alias(self, identity: Identity) -> str | None:
        """Takes the aliases that are free, and returns another session that holds one."""
        session, other = self._session, None
        for alias in identity.aliases:
            if (holder := self._counts.take(Claim(session.owner, alias), session.id)) != session.id:
                other = holder
        return other

    def _is_edited(self, entry: n.NewMessage, number: int) -> bool:
        """Whether a live call repeats one that has no result yet, perhaps with other arguments."""
        if entry.source or not isinstance(part := entry.parts[number], ToolCallPart):
            return False
        return self._naming.name(part.call_id) in self._session.open_calls

    def _share(
        self, tally: Tally | None, earlier: Reported | None, reported: Usage
    ) -> tuple[Usage | None, Usage | None, dict[str, Usage]]:
        """Returns what the session counted of a response, what it counts now, and other shares."""
        own_id = self._session.id
        before = earlier.usage if earlier and not earlier.tally else None
        if tally is None:
            return before, reported, {}
        others = dict(tally.shares)
        if earlier:
            before = others.pop(own_id, before)
        if not others:
            self._counts.count(tally, own_id, reported)
            return before, reported, others
        # The session keeps what it counted before the others came, since they counted the rest.
        kept = NO_USAGE if own_id in others else tally.stored.get(own_id, NO_USAGE)
        counted = larger(smaller(kept, reported), beyond(reported, others.values()))
        if before is not None:
            counted = larger(before.plus(before, sign=-1), counted)  # What was reported stays so.
        elif counted == NO_USAGE:
            return None, None, others
        self._counts.count(tally, own_id, others.get(own_id, NO_USAGE).plus(counted))
        return before, counted, others

    def _tally(self, identity: Identity | None, earlier: Reported | None) -> Tally | None:
        if earlier and earlier.tally:
            return self._counts.tally(earlier.tally)
        if not identity:
            return None
        own_id = self._session.id
        of_each_id = [self._counts.tally_of(it, own_id) for it in identity.counted.values()]
        tally = of_each_id[0]
        if len(of_each_id) > 1:
            tally = next((it for it in of_each_id if it.shares or it.stored), tally)
            for other in of_each_id:
                self._counts.join(other, tally)
        return tally

    def _response_digest(self, entry: n.UsageReport) -> str | None:
        if not (digests := response_digests(entry, self._naming)):
            return None
        session, (usual, *others) = self._session, digests
        for digest in others:
            claims = response_claims(session.owner, session.id, digest)
            if session.id in map(self._counts.holders.get, claims):
                return digest
        earlier = self._counts.reported.get((session.id, usual))
        if earlier and earlier.message_id and _qualified(entry):
            sizes = {prompt_tokens(earlier.usage), prompt_tokens(entry.usage)}
            is_other_message = earlier.message_id != self._naming.message_id(entry.message_id)
            if is_other_message and len(sizes - {0}) == 2:
                return digests[-1]
        return usual

    def _note(self, response: str) -> str:
        """Notes that the session knows a response, and returns the owner's first session to."""
        own_id = self._session.id
        first, second = response_claims(self._session.owner, own_id, response)
        if (holder := self._counts.take(first, own_id)) != own_id:
            self._counts.take(second, own_id)
        return holder

    def _count(self, thing: Countable, identity: Identity, entry: n.Entry) -> str | None:
        """Counts a call or a run, unless a session has already. Returns that session's id."""
        if thing.counted_by:
            return thing.counted_by
        own_id, counts = self._session.id, self._counts
        tally = counts.tally_of(thing, own_id)
        if tally.shares:
            counts.note_doubt(tally, thing)
            return next(iter(tally.shares))
        holder = self._marked_by(thing, entry) or self._holder_of_next_response(identity)
        counts.count(tally, holder or own_id)
        if holder:
            counts.note_occasion(tally, thing)
        else:
            self._note_first(thing, tally)
        return holder

    def _holder_of_next_response(self, identity: Identity) -> str | None:
        session = self._session
        for alias in identity.leads_to:
            holder = self._counts.holders.get(Claim(session.owner, alias), session.id)
            if holder != session.id:
                self._counts.own_sessions.add(holder)
                return holder
        return None

    def _is_counted(self, identity: Identity) -> bool:
        tallies = (self._counts.tally_of(it, self._session.id) for it in identity.counted.values())
        return any(tally.shares for tally in tallies)


def _is_later_account(entry: n.Entry) -> bool:
    """Whether the entry may tell again what its own session has from telemetry."""
    is_file = entry.source is not None and not is_telemetry(entry)
    return is_file or (entry.type == "message" and is_retold(entry))


def _merged(earlier: Reported | None, usage: Usage, source_id: str | None) -> Usage:
    """A response's usage after a further report, which need not repeat every amount.

    A file's early lines have partial counts, so they cannot lower what came some other way.
    """
    if earlier is None:
        return usage
    if source_id and source_id != earlier.source_id:
        return larger(earlier.usage, usage)
    return earlier.usage.changed(usage.model_dump(exclude_none=True))
