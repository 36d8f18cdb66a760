"""Recognises copies of what release 0.1.0 recorded, which has no tallies.

That release claimed only responses, under the owner's key, and dropped the claims at a delete. So
this finds the sessions that hold such a claim or had the same key, compares the new entries with
their facts, and makes the tallies and claims that those sessions lack. `minutebook reparse` makes
all of them, after which other people's copies are recognised too.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from minutebook.domain import entries as n
from minutebook.domain.counting.counts import Counts
from minutebook.domain.counting.identities import Identity, counted_parts, is_unique, prompt_tokens
from minutebook.domain.counting.rules import response_digests
from minutebook.domain.events import Claim
from minutebook.domain.messages import Usage
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session.lifecycle import ever_keyed
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log

_TYPES = [it.type for it in (e.MessageAppended, e.UsageRecorded, e.UsageCorrected, e.RunStarted)]


@dataclass(slots=True)
class _Counted:
    """What one session counts."""

    session: Session
    responses: dict[str, tuple[datetime | None, Usage, Usage]] = field(default_factory=dict)
    """The time, the first report and the latest report, by the response's digest."""
    happened: set[tuple[str, str | None, datetime | None]] = field(default_factory=set)
    """The kind, the id and the time of each message, tool call, failed result and run."""

    def usage_of(self, entry: n.UsageReport, digests: Sequence[str]) -> Usage | None:
        for time, first, latest in filter(None, map(self.responses.get, digests)):
            is_same = time == entry.occurred_at or is_unique(entry.former_id or entry.response_id)
            if is_same and prompt_tokens(entry.usage) in map(prompt_tokens, (first, latest)):
                return latest
        return None


class FirstRelease:
    def __init__(self, log: Log, counts: Counts) -> None:
        self._log = log
        self._counts = counts
        self._holders = set(counts.holders.values())
        self._read: dict[str, _Counted | None] = {}

    def adopt(
        self,
        session: Session,
        naming: NameHasher,
        entries: Sequence[n.Entry],
        identities: Mapping[int, Identity],
    ) -> None:
        """Credits each entry that has no tally to the old session that counted it, if one did."""
        counts = self._counts
        related = dict.fromkeys([session.copied_from])
        if session.origin.key and any(entry.source for entry in entries):
            namesakes = self._log.claims.in_scope(ever_keyed(session.origin.key))
            related |= dict.fromkeys(claim.digest for claim, _ in namesakes)
        if {*related, *self._holders} <= {None, session.id}:
            return
        unknown = [
            (entries[index], identity)
            for index, identity in identities.items()
            if Claim(session.owner, identity.message or "") not in counts.holders
            and not any(counts.tally(it.digest).shares for it in identity.counted.values())
        ]
        for entry, identity in unknown:
            if isinstance(entry, n.UsageReport):
                digests = response_digests(entry, naming)
                holders = [counts.holders.get(Claim(session.owner, it)) for it in digests]
                for old in self._sessions([*holders, *related], but=session.id):
                    if usage := old.usage_of(entry, digests):
                        tally = counts.tally(identity.counted[0].digest)
                        if not tally.shares:
                            counts.count(tally, old.session.id, usage)
                        related[old.session.id] = None
                        break
        for old in self._sessions(list(related), but=session.id):
            for entry, identity in unknown:
                self._adopt_other(old, naming, entry, identity)

    def _adopt_other(
        self, old: _Counted, naming: NameHasher, entry: n.Entry, identity: Identity
    ) -> None:
        counts, session, time = self._counts, old.session, entry.occurred_at
        had = []
        if isinstance(entry, n.RunStart) and ("run", None, time) in old.happened:
            had.append(identity.counted[0])
        elif isinstance(entry, n.NewMessage):
            for number, part in counted_parts(entry.parts):
                if (part.type, naming.name(part.call_id), time) in old.happened:
                    had += filter(None, [identity.counted.get(number)])
            if identity.message and not (session.deleted or session.key_destroyed):
                message_id = self._log.name_hasher(session).message_id(entry.id)
                if ("message", message_id, time) in old.happened:
                    counts.take(Claim(session.owner, identity.message), session.id)
        for tally in (counts.tally(it.digest) for it in had):
            if not tally.shares:
                counts.count(tally, session.id)

    def _sessions(self, ids: Sequence[str | None], *, but: str) -> Iterator[_Counted]:
        for session_id in ids:
            if session_id and session_id != but:
                if session_id not in self._read:
                    self._read[session_id] = self._counted_by(session_id)
                yield from filter(None, [self._read[session_id]])

    def _counted_by(self, session_id: str) -> _Counted | None:
        """Returns None for a session that has tallies of its own."""
        for event in self._log.page(session_id, 0, 1, [e.UsageRecorded.type]):
            if isinstance(event.facts, e.UsageRecorded) and event.facts.tally:
                return None
        if not (session := self._log.load(session_id)) or session.reparsed_version:
            return None
        found = _Counted(session)
        for event in self._log.stream(session_id, types=_TYPES, sealed=False):
            time = event.occurred_at
            match facts := event.facts:
                case e.UsageRecorded(response=str(digest), inherited=False, tally=None):
                    found.responses[digest] = time, facts.usage, facts.usage
                case e.UsageCorrected(response=digest) if digest in found.responses:
                    found.responses[digest] = *found.responses[digest][:2], facts.usage
                case e.RunStarted(inherited=False):
                    found.happened.add(("run", None, time))
                case e.MessageAppended() if facts.counts:
                    found.happened.add(("message", facts.message_id, time))
                    found.happened.update(("tool_call", it.id, time) for it in facts.calls)
                    found.happened.update(("tool_result", it.id, time) for it in facts.results)
        return found
