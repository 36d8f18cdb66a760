"""Corrects a session whose files are stored as whole documents.

A document's entries already correct their earlier versions, so its stored bytes are mapped again
and appended as an import would append them. Only usage needs more, since no entry takes it back.
"""

import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import PurePath

from minutebook.api.reparse import Reparsed
from minutebook.commands.executor import Executor
from minutebook.commands.reparse.differences import withdrawal
from minutebook.commands.reparse.originals import CannotReparse, original_chunks
from minutebook.commands.reparse.stored import Mark, Stored
from minutebook.commands.sessions.commands import SessionCommands
from minutebook.domain import entries as n
from minutebook.domain import limits
from minutebook.domain.counting.attribution import Attribution
from minutebook.domain.counting.rules import response_digests
from minutebook.domain.counting.tally import NO_USAGE
from minutebook.domain.events import Caller, Change, Content, Event
from minutebook.domain.session import events as e
from minutebook.domain.session import pieces
from minutebook.domain.session.collected import uncontested_id
from minutebook.domain.session.state import Session
from minutebook.formats import registry
from minutebook.formats.document_reader import DocumentReading, Extract, suffix_for
from minutebook.formats.documents import DocumentFormat
from minutebook.formats.lines import NotATranscript
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork

_BATCH_ENTRIES = 400


class Documents:
    """Building it reads the documents, and may block. `correct` then appends what differs."""

    def __init__(self, log: Log, stored: Stored, holder: Stored) -> None:
        """`holder` has the files. It is another session if this one is an inline subagent."""
        self._log, self._stored, self._holder = log, stored, holder
        self._naming = log.name_hasher(stored.session)
        self._key, self._read_bytes = stored.session.origin.key, 0
        latest = {mark.source.id: mark for mark in holder.documents}
        self._marks = sorted(latest.values(), key=lambda mark: mark.position)
        self._entries: dict[str, list[n.Entry]] = {}
        self._tips: dict[str, n.Rewind] = {}
        for mark in self._marks:
            self._entries[mark.source.id], self._tips[mark.source.id] = self._mapped(mark)
        self._wrong = self._wrong_responses()

    async def correct(self, executor: Executor, caller: Caller, *, dry_run: bool) -> Reparsed:
        """Like an import, it takes a commit for each batch, and may be run again if interrupted."""
        commands, session_id = SessionCommands(self._log, executor), self._stored.session.id
        changes: list[Change] = []
        decided: list[Change] = []

        def decide(entries: list[n.Entry] | None) -> UnitOfWork:
            session, pending = self._unchanged_session(), UnitOfWork(caller)
            if entries is None:
                decided[:] = self._closing(commands, session, has_changed=bool(changes))
            else:
                decided[:] = commands.record(session, entries).changes
            if not dry_run:
                pending.extend(self._log.key(session_id), session.version, decided)
            return pending

        for batch in (*self._batches(), None):
            await executor.commit_with_retry(partial(decide, batch))
            changes += decided
        return _report(session_id, changes)

    def _batches(self) -> Iterator[list[n.Entry]]:
        for entries in self._entries.values():
            for start in range(0, len(entries), _BATCH_ENTRIES):
                yield entries[start : start + _BATCH_ENTRIES]

    def _unchanged_session(self) -> Session:
        session, holder = (self._log.load(it.session.id) for it in (self._stored, self._holder))
        if not (session and holder) or session.key_destroyed or session.deleted:
            raise CannotReparse("it was deleted or erased meanwhile")
        if holder.sources != self._holder.session.sources or session.live.run:
            raise CannotReparse("an agent is writing to it")
        return session

    def _closing(
        self, commands: SessionCommands, session: Session, *, has_changed: bool
    ) -> list[Change]:
        """Puts the tip where it belongs, and takes back the usage that was read wrongly."""
        batch = commands.record(session, rewind) if (rewind := self._rewind()) else None
        changes = [*(batch.changes if batch else ()), *self._usage_changes(session)]
        if (changes or has_changed) and self._holder is self._stored:
            # An import that has been under way meanwhile conflicts with this, and starts again.
            for _, source, content in self._marks:
                again = source.changed({"generation": source.generation + 1})
                changes.append(Change(e.SourceAdvanced(source=again), content))
        return changes

    def _rewind(self) -> list[n.Entry]:
        """The file that gave the tip gives it again. A tip that came another way stays."""
        stored, last_file = self._stored, self._marks[-1]
        messages = map(stored.message, reversed(stored.message_versions))
        tip = next((it for it in messages if it.message_id == stored.session.tip), None)
        if tip is None or (tip.source and tip.source.id in self._tips):
            return [self._tips[((tip and tip.source) or last_file.source).id]]
        if tip.is_telemetry:
            return []  # If the file has added a message, the telemetry will be put back after it.
        return [self._tips[last_file.source.id].changed({"to": tip.message_id})]

    def _mapped(self, mark: Mark) -> tuple[list[n.Entry], n.Rewind]:
        """The session's entries in a document, and the rewind to its last active message."""
        reading, name = self._reading(mark), mark.content.name
        entries, thread = [], None
        for child, entry in reading.entries(name):
            if self._holder is self._stored:
                entries += [] if child else [entry]
            elif child and self._naming.session_key(child["key"] or "") == self._key:
                entries.append(entry)
                thread = child["key"]
        if not (self._holder is self._stored or entries):
            raise CannotReparse("its parent's document no longer has it")
        return entries, reading.rewind(name, thread)

    def _reading(self, mark: Mark) -> DocumentReading:
        limits.REPARSE_BYTES.check(self._read_bytes + mark.source.end)
        self._read_bytes += mark.source.end
        data, path = self._bytes_of(mark), PurePath(mark.content.path)
        try:
            form = registry.format_of(data)
        except NotATranscript:
            form = None
        if not (form and issubclass(form, DocumentFormat)):
            raise CannotReparse("the server does not know the format of its file")
        reading = DocumentReading(form, path, Extract(mark.content.name, data))
        first_path, key = self._holder.documents[0].content.path, reading.session.get("key")
        for name in (first_path, form.trial_name(PurePath(first_path), reading.parsed.documents)):
            apart = self._naming.session_key(f"{key}{suffix_for(name)}")
            if apart == self._holder.session.origin.key:
                reading.set_apart(name)
        return reading

    def _bytes_of(self, mark: Mark) -> bytes:
        holder, naming = self._holder, self._log.name_hasher(self._holder.session)

        def versions(record_id: str) -> list[int]:
            ids = (uncontested_id(record_id, naming), record_id)
            found = (holder.pieces.get(naming.for_stream("record", it)) for it in ids)
            return [*islice(filter(None, found), 1)]

        def read(record_id: str) -> bytes:
            return b"".join(original_chunks(self._log, holder.session.id, versions(record_id)))

        data = bytearray()
        for it in islice(pieces.listed(mark.content.sha256, read), limits.DOCUMENT_TOKENS.value):
            data += b"" if pieces.is_index(it) else read(it)
            if len(data) > mark.source.end:
                break
        if hashlib.sha256(data).hexdigest() != mark.content.sha256:
            raise CannotReparse("a part of its document was redacted, masked or erased")
        return bytes(data)

    def _wrong_responses(self) -> dict[str, str]:
        """Maps each response that was misread to its real model, or to "" if it is no response.

        A response that its file has dropped since is still right, so the version of the file that
        brought it decides.
        """
        latest = self._models([entry for some in self._entries.values() for entry in some])
        earlier: dict[int, dict[str, str]] = {}
        wrong = {}
        for response, first in _first_reports(self._stored.events.values()).items():
            facts = first.facts_as(e.UsageRecorded)
            if (model := latest.get(response)) is not None:
                if model and self._naming.name(model) != facts.model:
                    wrong[response] = model
            elif mark := self._brought_by(first):
                if mark not in self._marks and mark.position not in earlier:
                    earlier[mark.position] = self._models(self._mapped(mark)[0])
                if response not in earlier.get(mark.position, ()):
                    wrong[response] = ""
        return wrong

    def _brought_by(self, event: Event) -> Mark | None:
        source = event.facts_as(e.SessionFacts).source
        own = (it for it in self._holder.documents if source and it.source.id == source.id)
        return next((it for it in own if it.position > event.position), None)

    def _models(self, entries: Sequence[n.Entry]) -> dict[str, str]:
        reports = (entry for entry in entries if entry.type == "usage")
        return {id_: it.model for it in reports for id_ in response_digests(it, self._naming)}

    def _usage_changes(self, session: Session) -> Iterator[Change]:
        if not self._wrong:
            return
        events = list(self._log.stream(session.id, up_to=session.version, sealed=False))
        firsts, counted = _first_reports(events), Attribution()
        for event in events:
            counted.add(event.facts, event.version, event.happened_at)
        amounts = {it.response: it.usage for it in counted.spent}
        for response, model in self._wrong.items():
            if (usage := amounts.get(response)) is not None:
                yield (withdrawn := withdrawal(firsts[response], response, usage))
                if model:
                    fields = {"usage": usage, "model": self._naming.name(model)}
                    names = self._naming.spelled(model) or {}
                    if before := self._log.contents([(session.id, firsts[response].version)]):
                        names |= next(iter(before.values())).names or {}
                    facts = firsts[response].facts.changed(fields)
                    yield replace(withdrawn, facts=facts, content=Content(names=names or None))


def _first_reports(events: Iterable[Event]) -> dict[str, Event]:
    """The event that began to count each response that was read from a document."""
    found = {}
    for event in events:
        facts = event.facts
        if isinstance(facts, e.UsageRecorded) and facts.response and facts.source:
            if facts.source.generation == pieces.GENERATION and not facts.inherited:
                found[facts.response] = event
        elif isinstance(facts, e.UsageCorrected) and facts.withdrawn:
            found.pop(facts.response, None)
    return found


def _report(session_id: str, changes: Sequence[Change]) -> Reparsed:
    totals: Counter[str] = Counter()
    responses = set()
    for facts in (change.facts for change in changes):
        if isinstance(facts, e.MessageFacts):
            is_revised = isinstance(facts, e.MessageCorrected)
            totals["messages_revised" if is_revised else "messages_added"] += 1
        if isinstance(facts, e.MessageAppended) and facts.counts:
            totals["tool_calls"] += sum(not call.inherited for call in facts.calls)
        elif isinstance(facts, e.RunStarted):
            totals["runs"] += not facts.inherited
        elif isinstance(facts, e.UsageRecorded | e.UsageCorrected):
            responses.add(facts.response)
            previous = vars(facts).get("previous", NO_USAGE)
            for name in () if vars(facts).get("inherited") else ("input_tokens", "output_tokens"):
                totals[name] += (vars(facts.usage)[name] or 0) - (vars(previous)[name] or 0)
    kinds = [type(change.facts) for change in changes]
    return Reparsed(
        session_id=session_id,
        status="corrected" if changes else "unchanged",
        history_changed=any(issubclass(it, e.MessageFacts | e.Rewound) for it in kinds),
        responses_corrected=len(responses),
        title_changed=e.SessionUpdated in kinds,
    ).changed(dict(totals))
