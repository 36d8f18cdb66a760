"""Works out what a session would be if its files were imported today.

The ordinary rules of an append run over the files' entries, starting from the session's first
event. An event that did not come from a readable line, such as a rename, a live message, a
redacted one or telemetry, is *kept*: it takes part as it is, in its place between the lines.
"""

from collections import defaultdict, deque
from dataclasses import replace
from functools import cache

from minutebook.commands.counting.lookups import arriving, look_up_anew
from minutebook.commands.reparse.originals import Originals
from minutebook.commands.reparse.stored import Item, Line, Stored, line_of, signature
from minutebook.commands.sessions.commands import store_blobs
from minutebook.domain import entries as n
from minutebook.domain import limits
from minutebook.domain.counting.attribution import Attribution
from minutebook.domain.counting.counts import Counts, Reported
from minutebook.domain.counting.identities import is_unique
from minutebook.domain.counting.rules import response_digests
from minutebook.domain.events import Change, Claim, Event
from minutebook.domain.large_bodies import Blobs, body_of, detach
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.session import append_rules
from minutebook.domain.session import events as e
from minutebook.domain.session import reparse as r
from minutebook.domain.session.redaction_bars import bar, echoes_of
from minutebook.domain.session.state import Session
from minutebook.store.keys.tenant_keys import tenant_key
from minutebook.store.log.event_log import Log

_BATCH_ENTRIES = 400
_EVENT_OVERHEAD_BYTES = 1024
_REFERENCES = ("parent_id", "keep_from", "to")
_Usage = e.UsageRecorded | e.UsageCorrected
_NOT_KEPT = r.SessionReparsed | r.CountsCorrected | e.SessionCreated | e.HarnessEventRecorded


class Remapping:
    """Call `run`, and then read the attributes. Nothing is committed."""

    def __init__(self, log: Log, stored: Stored, holder: Stored, *, dry_run: bool) -> None:
        """`holder` has the files. It is another session if this one is an inline subagent."""
        self._log, self._stored, self._holder, self._dry_run = log, stored, holder, dry_run
        naming = log.name_hasher(stored.session)
        self._naming = NameHasher(cache(naming.for_owner), cache(naming.for_stream))
        self.session = Session.begun(stored.events[1])
        self.history: list[Item] = []
        self.revised: list[Change] = []
        """The messages to append. They will have the session's next versions."""
        self.is_complete = True
        """False if there are more revised messages than one commit may have."""
        self.counts_a_copy = False
        """Whether the import missed a copy, so that its original was taken for one instead."""
        self.versions = {1: 1}
        """Maps a version of `session` to the stored or revised event that stands for it."""
        self.others: dict[int, Change] = {}
        """The changes that are neither messages nor rewinds, by their version in `session`."""
        self.named: dict[str, str] = {}
        """The name behind each alias that the changes use."""
        self.attribution = Attribution()
        """It knows a kept event by its version, and a change by minus its version."""
        self.counts = Counts()
        self.claims: set[Claim] = set()
        self._claimed: set[Claim] = set()
        bars = log.claims.in_scope(bar(stored.session, "").scope)
        self._bars = {claim for claim, _ in bars}
        self._places: dict[int, int] = {}
        """Maps each kept event's version to its version in `session`."""
        self._revised_bytes = 0
        self._waiting: list[n.Entry] = []
        self._unused: defaultdict[bytes, deque[int]] = defaultdict(deque)
        self._shown: dict[str, e.MessageFacts] = {}
        self._kept_responses: set[str | None] = set()
        self._kept_tallies: set[str] = set()
        self._by_telemetry: set[str | None] = set()
        """The kept responses that telemetry reported. A line may still add to those."""
        self._additions: list[n.Entry] = []
        self._masked = stored.masked_messages()
        self._stored_ids: dict[str, str] = {}
        """Maps the id that the parser gives each of those messages to the id that it has."""
        self._rewinds = {
            line_of(it.facts): it.facts.to
            for it in stored.events.values()
            if isinstance(it.facts, e.Rewound)
        }
        self._usage_lines = {
            line_of(it.facts) for it in stored.events.values() if isinstance(it.facts, _Usage)
        }
        self._tallied_lines = {
            line_of(facts)
            for facts in (it.facts for it in stored.events.values())
            if isinstance(facts, e.UsageRecorded) and facts.tally and not facts.inherited
        }

    def run(self, originals: Originals) -> None:
        first = self._stored.events[1]
        self.attribution.add(first.facts, 1, first.happened_at)
        kept, slot = deque(self._kept()), 1
        for _, entries in originals.mapped(self._stored.session):
            places = [self._stored.first_on_line.get(line) for line, _ in entries]
            slot = max([slot, *(event.version for event in places[-1:] if event)])
            while kept and kept[0][0] < slot:
                self._keep(kept.popleft()[1])
            self._waiting += filter(None, (self._usable(*it, originals) for it in entries))
            if len(self._waiting) >= _BATCH_ENTRIES:
                self._decide()
        for _, item in kept:
            self._keep(item)
        self._waiting += self._additions
        self._decide()

    def _is_readable(self, line: Line | None) -> bool:
        is_altered = line in self._stored.redacted_lines or line in self._masked
        return line in self._holder.originals and not is_altered

    def _kept(self) -> list[tuple[int, Item]]:
        """Returns what is kept, each with the version that gives its place, in that order."""
        stored = self._stored
        for event in stored.events.values():
            if isinstance(facts := event.facts, _Usage) and not self._is_readable(line_of(facts)):
                self._kept_responses.add(facts.response)
                self._kept_tallies.update(filter(None, [facts.tally]))
                if facts.is_telemetry:
                    self._by_telemetry.add(facts.response)
        self._kept_responses.discard(None)

        def is_kept(event: Event) -> bool:
            if isinstance(facts := event.facts, _Usage) and facts.response in self._kept_responses:
                return True
            return not self._is_readable(line_of(facts))

        def slot(event: Event) -> int:
            line = line_of(event.facts)
            version = (stored.first_on_line[line] if line else event).version
            # A file's message supersedes telemetry in the middle of its line, but must follow that.
            for after in (stored.events.get(version + it) for it in (1, 2) if supersedes(event)):
                if (
                    after
                    and after.command_id == event.command_id
                    and (line := line_of(after.facts))
                ):
                    return min(version, stored.first_on_line[line].version - 1)
            return version

        def supersedes(event: Event) -> bool:
            pair = (stored.events.get(event.version + it) for it in (0, 1))
            is_own = isinstance(event.facts, e.Rewound | e.MessagesSuperseded)
            return is_own and any(it and isinstance(it.facts, e.MessagesSuperseded) for it in pair)

        kept: list[tuple[int, Item]] = []
        rewinds: list[Item] = []
        for item in stored.history:
            if (own := stored.events.get(item.version)) and is_kept(own):
                kept += [(slot(own), it) for it in (*rewinds, item)]
                self._note_kept(own)
            # The rewinds that led to a kept message must stay with it.
            rewinds = [*rewinds, item] if item.is_rewind and not own else []
            if not item.is_rewind:
                self._shown[stored.message(item.version).message_id] = stored.message(item.version)
        shown = {item.version for item in stored.history}
        for version, event in stored.events.items():
            is_in_history = isinstance(event.facts, e.MessageFacts | e.Rewound)
            is_elsewhere = is_in_history and version not in stored.superseded
            if is_kept(event) and not (is_elsewhere or isinstance(event.facts, _NOT_KEPT)):
                kept.append((slot(event), Item(version)))
        # A message that an interrupted reparse appended is used now, but a shown one comes first.
        usable = stored.signatures.keys() - stored.replaced
        for version in (*sorted(usable & shown), *sorted(usable - shown)):
            if not is_kept(stored.events[version]):
                self._unused[stored.signatures[version]].append(version)
        return sorted(kept, key=lambda it: (it[0], it[1].version not in stored.superseded))

    def _note_kept(self, event: Event) -> None:
        """Keeps a line from counting the calls that a kept message counts."""
        facts, session = event.facts, self._stored.session
        if isinstance(facts, e.MessageAppended) and facts.counts:
            ids = [("tool_call", it.id) for it in facts.calls]
            ids += [("tool_result", it.id) for it in facts.results if it.failed]
            for kind, id_ in ids:
                if is_unique(id_):
                    self._kept_tallies.add(tenant_key(self._log, session.tenant).digest(kind, id_))

    def _keep(self, item: Item) -> None:
        self._decide()
        event = self._stored.events.get(item.version)
        facts = event.facts if event else e.Rewound(to=item.to)
        if isinstance(facts, r.Revised):  # It has its place now, so it acts as any message does.
            kind = e.Compacted if isinstance(facts, e.Compacted) else e.MessageAppended
            facts = kind.unchecked(vars(facts))
        elif isinstance(facts, e.MessagesSuperseded):
            facts = facts.changed({"first": self._places[facts.first]})
        elif isinstance(facts, _Usage) and facts.response and facts.response in self._by_telemetry:
            so_far = Reported(facts.reported or facts.usage, facts.tally, e.TELEMETRY)
            self.counts.reported[self.session.id, facts.response] = so_far
        self.session = self.session.evolved(facts)
        self.versions[self.session.version] = item.version
        self._places[item.version] = self.session.version
        is_shown = item.version not in self._stored.superseded
        if is_shown and isinstance(facts, e.MessageFacts | e.Rewound):
            self.history.append(item)
        if event:
            self.attribution.add(facts, item.version, event.happened_at)

    def _usable(self, line: Line, entry: n.Entry, originals: Originals) -> n.Entry | None:
        """The entry, or None if it must be left out."""
        if line in self._masked and isinstance(entry, n.NewMessage | n.Compaction):
            self._stored_ids[entry.id] = self._masked[line]
        if not self._is_readable(line) or self._is_barred(entry):
            return None
        for field in _REFERENCES if self._stored_ids else ():
            if stored_id := self._stored_ids.get(vars(entry).get(field, "")):
                entry = entry.changed({field: stored_id})
        if isinstance(entry, n.UsageReport):
            if known := self._kept_responses.intersection(response_digests(entry, self._naming)):
                self._additions += [entry] if known <= self._by_telemetry else []
                return None
            # Without the line before it, a response's later line looks like a new response.
            is_doubtful = line in originals.after_gaps and line not in self._usage_lines
            if is_doubtful and entry.message_id:
                return None
            if entry.inherited and entry.aliases and line in self._tallied_lines:
                self.counts_a_copy = True
        return self._in_stored_place(line, entry) if originals.after_gaps else entry

    def _in_stored_place(self, line: Line, entry: n.Entry) -> n.Entry:
        """A parser that lacks some lines cannot tell what follows what, so trust what is stored."""
        if isinstance(entry, n.Rewind) and line in self._rewinds:
            return entry.changed({"to": self._rewinds[line] or ""})
        if not isinstance(entry, n.NewMessage | n.Compaction):
            return entry
        if not (stored := self._shown.get(self._naming.message_id(entry.id))):
            return entry.changed({"parent_id": None})
        if isinstance(stored, e.Compacted):
            entry = entry.changed({"keep_from": stored.keep_from or ""})
        parent = self._naming.message_id(entry.parent_id or "")
        follows_new_message = parent and parent not in self._shown
        return entry.changed({"parent_id": None if follows_new_message else stored.parent_id or ""})

    def _decide(self) -> None:
        if not self._waiting:
            return
        log, naming, bodies = self._log, self._naming, Blobs()
        entries, self._waiting = [detach(entry, bodies) for entry in self._waiting], []
        batch = arriving(log, self.session, naming, entries)
        look_up_anew(log, self.counts, batch, self._kept_tallies)
        lookups = append_rules.AppendLookups(
            self._claimed, identities=batch.identities, counts=self.counts, now=log.now()
        )
        decided = append_rules.decide(self.session, entries, naming, lookups)
        for version, change in enumerate(decided.changes, start=self.session.version + 1):
            self._take(version, change, bodies)
        self.session = decided.session

    def _is_barred(self, entry: n.Entry) -> bool:
        """Whether the record was redacted, or is a new message that begins like a redacted one."""
        session, naming = self._stored.session, self._naming
        if not (session.has_redactions and entry.source):
            return False
        digests = [naming.for_stream("record", entry.source.record_id)]
        if isinstance(entry, n.NewMessage | n.Compaction):
            is_new = naming.message_id(entry.id) not in self._shown
            texts = (it for it in map(body_of, entry.parts) if isinstance(it, str))
            digests += echoes_of([entry.preview, *texts], naming) if is_new else []
        return any(bar(session, digest) in self._bars for digest in digests)

    def _take(self, version: int, change: Change, bodies: Blobs) -> None:
        facts, line = change.facts, line_of(change.facts)
        self.claims.update(change.claims)
        if change.content and change.content.names:
            self.named |= change.content.names
        first = self._stored.first_on_line.get(line) if line else None
        # As for a stored event, a time in the future counts as the time of the import.
        imported_at = first.recorded_at if first else self._log.now()
        happened_at = min(change.occurred_at or imported_at, imported_at)
        self.attribution.add(facts, -version, happened_at)
        if isinstance(facts, e.Rewound):
            self.history.append(Item(0, True, facts.to))
        elif isinstance(facts, e.MessageFacts):
            same = self._unused[signature(facts, change.content, change.occurred_at)]
            at = same.popleft() if same else self._revise(change, first, bodies)
            self.versions[version] = at
            self.history.append(Item(at))
        else:
            self.others[version] = replace(change, occurred_at=happened_at, claims=(), run_id=None)

    def _revise(self, change: Change, first: Event | None, bodies: Blobs) -> int:
        """Returns the version that the message will have. `first` is the first on its line."""
        session = self._stored.session
        kind = r.CompactionRevised if isinstance(change.facts, e.Compacted) else r.MessageRevised
        line = r.LineEvent(version=first.version, position=first.position) if first else None
        facts = kind.unchecked(vars(change.facts) | {"line": line})
        run_id = first.run_id if first and change.run_id else None
        change = replace(change, facts=facts, claims=(), run_id=run_id)
        if self._dry_run:
            change.content = None
        elif self._revised_bytes >= limits.REPARSE_COMMIT_BYTES.value:
            self.is_complete = False
            return 0
        else:
            content = change.content.model_dump_json() if change.content else ""
            self._revised_bytes += len(content) + _EVENT_OVERHEAD_BYTES
            store_blobs(self._log, session, change.blobs, bodies)
        self.revised.append(change)
        return session.version + len(self.revised)
