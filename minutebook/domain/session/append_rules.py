"""The rules of an append: which events a batch of entries becomes.

Entries with a `source` are imported history, which has already happened elsewhere. They are
accepted even where a live entry would be refused for naming an unknown message or an absent run.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any, assert_never

from minutebook.domain import entries as n
from minutebook.domain import errors, limits
from minutebook.domain.counting import export_hints
from minutebook.domain.counting.counts import Counts
from minutebook.domain.counting.identities import Identity, is_providers
from minutebook.domain.counting.rules import ORIGINAL, Counter
from minutebook.domain.events import Claim, Content, Event
from minutebook.domain.large_bodies import blobs_of
from minutebook.domain.messages import MediaPart, Part, TextPart, ToolCallPart, ToolResultPart
from minutebook.domain.name_hasher import NameHasher
from minutebook.domain.runs import events as r
from minutebook.domain.runs import interactions
from minutebook.domain.runs import rules as runs
from minutebook.domain.session import corrections, side_files, telemetry
from minutebook.domain.session import events as e
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.redaction_bars import bars_of, echoes_of, is_barred
from minutebook.domain.session.reparse import CountsCorrected
from minutebook.domain.session.state import Session
from minutebook.domain.values import UNIX_EPOCH


@dataclass(slots=True)
class AppendLookups:
    """What the rules need from the store, because it is too large to keep in the aggregate."""

    claimed: set[Claim] = field(default_factory=set)
    """The claims from `claims_wanted` that some stream already holds."""
    identities: Mapping[int, Identity] = field(default_factory=dict)
    """By the entry's index. An entry without one is never a copy."""
    counts: Counts | None = None
    messages: set[str] = field(default_factory=set)
    """The message ids from `messages_named` that exist."""
    documents: corrections.Versions = corrections.NO_VERSIONS
    """The stored versions of the documents' messages, titles and usage."""
    telemetry: Sequence[Event] = ()
    """The session's events from `telemetry_from` on, if a file's entries may supersede them."""
    now: datetime = UNIX_EPOCH
    approve_plans: bool = False


def claims_wanted(
    session: Session, entries: Sequence[n.Entry], naming: NameHasher, *, chosen_ids: bool = True
) -> Iterator[Claim]:
    """Yields the claims that must be looked up before the rules can decide on these entries.

    With `chosen_ids`, they include the claims on the message ids that the client chose.
    """
    for entry in entries:
        if source := entry.source:
            yield from bars_of(session, entry, naming)
            if source.record_id:
                yield record_claim(session, source, naming)
            if claim := corrections.message_claim(session.id, entry):
                yield claim
        elif chosen_ids and (chosen := _chosen_id(entry)):
            yield Claim(session.id, naming.message_id(chosen))
        if entry.type == "ask":
            yield from interactions.claims_of(session, entry, naming)


def messages_named(entries: Sequence[n.Entry], naming: NameHasher) -> set[str]:
    """The earlier messages that live entries refer to."""
    named: set[str] = set()
    made: set[str] = set()
    if not any(map(any, map(_references, entries))):
        return named
    for entry in entries:
        if not entry.source:
            named |= {naming.message_id(id_) for id_ in _references(entry) if id_} - made
            made.add(naming.message_id(_chosen_id(entry)))
    return named


def minted_version(session: Session, message_id: str) -> int | None:
    """The version in a message id that this session generated, or None for any other id."""
    prefix, _, number = message_id.partition("-")
    return int(number) if prefix == session.id[:8] and number.isdigit() else None


def record(
    session: Session, entries: Sequence[n.Entry], naming: NameHasher, lookups: AppendLookups
) -> EventBatch:
    batch = decide(session, entries, naming, lookups)
    if lookups.counts and batch.changes:
        batch.changes[-1].drops = lookups.counts.droppable()
        batch.changes[-1].claims_with_holders = lookups.counts.new_claims()
    return batch


def decide(
    session: Session, entries: Sequence[n.Entry], naming: NameHasher, lookups: AppendLookups
) -> EventBatch:
    """Like `record`, but it leaves the claims that count things in `lookups.counts`."""
    batch = _Batch(session, naming, lookups)
    for index, entry in enumerate(entries):
        batch.add(index, entry)
        if lookups.counts and (doubts := lookups.counts.take_doubts()):
            doubt = CountsCorrected(model=batch.session.model, doubtful_copies=doubts)
            batch.emit(doubt).occurred_at = entry.occurred_at
        runs.enforce_limits(batch)
    return batch


def by_session(session_id: str, entries: Sequence[n.Entry]) -> dict[str, list[n.Entry]]:
    """Groups entries by session, with `session_id` last. Shared state goes to other sessions."""
    own: list[n.Entry] = []
    shared: dict[str, list[n.Entry]] = {}
    for entry in entries:
        if isinstance(entry, n.FrameworkState) and entry.shared_id not in (None, session_id):
            shared.setdefault(str(entry.shared_id), []).append(entry)
        else:
            own.append(entry)
    if shared:
        limits.SHARED_STATES.check(len(shared))
        if not any(isinstance(it, n.NewMessage | n.FrameworkState) and not it.source for it in own):
            raise errors.InvalidArgument(
                "An append with shared state also needs a message or state for the session itself."
            )
    return shared | {session_id: own}


def record_claim(session: Session, source: n.Source, naming: NameHasher) -> Claim:
    return _claim_on(session, naming.for_stream("record", source.record_id))


def _claim_on(session: Session, record: str) -> Claim:
    return Claim(session.id, "@" + record)


def _chosen_id(entry: n.Entry) -> str:
    if isinstance(entry, n.NewMessage | n.Compaction):
        return entry.id
    return entry.message_id if isinstance(entry, n.OutputChunk) else ""


def _references(entry: n.Entry) -> tuple[str | None, ...]:
    if isinstance(entry, n.NewMessage):
        return (entry.parent_id,)
    if isinstance(entry, n.Compaction):
        return entry.parent_id, entry.keep_from
    return (entry.to,) if isinstance(entry, n.Rewind) else ()


def _says_something(part: TextPart) -> bool:
    return bool(part.blob or (part.text and not part.text.isspace()))


def _serves_tools(part: Part) -> bool:
    if isinstance(part, TextPart):
        return not _says_something(part)
    return not isinstance(part, MediaPart) or bool(part.call_id)


class _Batch(EventBatch):
    def __init__(self, session: Session, naming: NameHasher, lookups: AppendLookups) -> None:
        super().__init__(session, lookups.now)
        self.naming = naming
        self.lookups = lookups
        self._index = 0
        self._source: e.SourceRange | None = None
        self._claims: list[Claim] = []
        self._redacted: e.SourceRange | None = None
        """Where the latest redacted entry was read. The rest of its line is redacted too."""
        self._dropped: e.SourceRange | None = None
        """Where the latest entry was read that was dropped as a duplicate, leaving no event."""
        self._corrected: corrections.Latest | None = None
        """The version of a message that the current entry corrects."""

    @cached_property
    def _counter(self) -> Counter:
        counts = self.lookups.counts = self.lookups.counts or Counts()
        return Counter(self.session, self.naming, self.lookups.identities, counts)

    def add(self, index: int, entry: n.Entry) -> None:
        self._index, self._source, self._claims, self._corrected = index, None, [], None
        is_new = True
        if entry.source:
            self._source = here = self._located(entry.source)
            is_new = not here.record or self._claim(_claim_on(self.session, here.record))
            if corrections.is_from_document(entry):
                documents = self.lookups.documents
                if not (is_new := documents.admit(entry, here, is_new=is_new)):
                    return  # Even its bytes are dropped.
                self._corrected = documents.corrected_by(entry, here)
            if self._is_redacted(entry):
                self._leave_out(entry, here)
                return
            if claim := corrections.message_claim(self.session.id, entry):
                self._claim(claim)
            self._note_duplicate(entry, is_new=is_new)
        changes, decided = self.changes, len(self.changes)
        if is_new:
            self._decide(entry)
        if len(changes) == decided:
            if not entry.original:
                return
            self._emit(e.HarnessEventRecorded, name="unchanged" if is_new else "duplicate")
        if entry.occurred_at:
            for change in changes[decided:]:
                change.occurred_at = entry.occurred_at
        last = changes[decided if entry.type == "ask" else -1]
        last.blobs = tuple(blobs_of(entry))
        if self._claims:
            last.claims = (*last.claims, *self._claims)
        if entry.original:
            content = last.content or last.facts.content_model()
            last.content = content.changed({"original": entry.original})

    def _is_redacted(self, entry: n.Entry) -> bool:
        claimed = self.lookups.claimed
        return self._is_on_line(self._redacted) or is_barred(
            self.session, entry, self.naming, claimed
        )

    def _leave_out(self, entry: n.Entry, here: e.SourceRange) -> None:
        """Keeps the place of a redacted line, or of a document's redacted message that moved."""
        if entry.type == "source_mark" and entry.side_file:
            raise errors.InvalidArgument("That side file was redacted.", reason=side_files.REDACTED)
        if not corrections.is_from_document(entry):
            self._redacted = here
            self._emit(e.HarnessEventRecorded, name="redacted")
        elif entry.type == "message" and self._corrected and self._corrected.has_moved(here):
            self._message(entry)
        else:
            return
        self.changes[-1].content, self.changes[-1].occurred_at = None, entry.occurred_at

    def _note_duplicate(self, entry: n.Entry, *, is_new: bool) -> None:
        if not (is_new or entry.original):
            self._dropped = self._source
        elif is_new and entry.original and self._is_on_line(self._dropped):
            # A known line's bytes are about to be stored under a new record id. This event
            # names one of its known records, so that a redaction finds this copy too.
            noted = self.emit(e.HarnessEventRecorded(source=self._dropped, name="duplicate"))
            noted.occurred_at = entry.occurred_at

    def _is_on_line(self, other: e.SourceRange | None) -> bool:
        """Whether the current entry is a record that was read from the same line as `other`."""
        own = self._source
        return bool(own and other and own.record and own == other.changed({"record": own.record}))

    def _located(self, source: n.Source) -> e.SourceRange:
        return e.SourceRange(
            id=telemetry.source_id(source, self.naming),
            generation=source.generation,
            start=source.start,
            end=source.end,
            record=self.naming.for_stream("record", source.record_id) if source.record_id else None,
        )

    def _decide(self, entry: n.Entry) -> None:
        match entry:
            case n.NewMessage():
                self._message(entry)
            case n.UsageReport():
                self._usage(entry)
            case n.HarnessEvent():
                names = self.naming.spelled(entry.name)
                content = e.MessageContent(parts=entry.parts, names=names)
                name, echoes = self.naming.name(entry.name), echoes_of(entry.echoes, self.naming)
                self._emit(e.HarnessEventRecorded, content, name=name, echoes=echoes)
            case n.FrameworkState():
                about = entry.model_dump(include={"namespace", "tags", "summary"})
                self._emit(e.StateRecorded, **about)
            case n.OutputChunk():
                self._output_chunk(entry)
            case n.OutputEnd():
                self._output_end(entry)
            case n.Compaction():
                self._compaction(entry)
            case n.Rewind():
                self._move_tip(entry.to)
            case n.Plan():
                done = sum(step.status == "completed" for step in entry.steps)
                plan = e.PlanContent(steps=entry.steps)
                self._emit(e.PlanUpdated, plan, steps=len(entry.steps), completed=done)
            case n.SubagentLink():
                self._subagent(entry)
            case n.RunStart():
                self._run_start(entry)
            case n.RunEnd():
                self._run_end(entry)
            case n.Ask():
                known, by_policy = self.lookups.claimed, self.lookups.approve_plans
                known.update(interactions.ask(self, entry, self.naming, known, by_policy).claims)
            case n.AskEnd():
                interactions.end(self, entry)
            case n.WorkspaceState():
                branch = r.BranchContent(branch=entry.branch)
                self._emit(r.WorkspaceObserved, branch, revision=entry.revision)
            case n.Title():
                self._title(entry)
            case n.SourceMark():
                self._source_mark(entry)
            case _:
                assert_never(entry)

    def _emit(
        self, model: type[e.SessionFacts], content: Content | None = None, /, **facts: Any
    ) -> None:
        self.emit(model(source=self._source, **facts), content)

    def _claim(self, claim: Claim) -> bool:
        if claim in self.lookups.claimed:
            return False
        self.lookups.claimed.add(claim)
        self._claims.append(claim)
        return True

    def _names_content(self, name: str) -> Content | None:
        names = self.naming.spelled(name)
        return Content(names=names) if names else None

    def _known_message(self, given: str) -> str | None:
        message_id = self.naming.message_id(given)
        if message_id and not self._source and message_id not in self.lookups.messages:
            raise errors.MessageNotFound(index=self._index)
        return message_id or None

    def _move_tip(self, to: str) -> None:
        telemetry.give_way_to_file(self, self._source, self.lookups.telemetry)
        target = self._known_message(to)
        if target != self.session.tip:
            self._emit(e.Rewound, to=target)

    def _place(self, chosen_id: str, parent_id: str | None) -> dict[str, str | None]:
        """Returns a new message's id and parent. If the parent is not the tip, rewinds to it."""
        telemetry.give_way_to_file(self, self._source, self.lookups.telemetry)
        if parent_id is not None:
            self._move_tip(parent_id)
        message_id = self.naming.message_id(chosen_id) if chosen_id else self.minted_id()
        if chosen_id and not self._source:
            # Generated ids have no claims, so refuse any id that has their pattern.
            looks_minted = minted_version(self.session, message_id) is not None
            if looks_minted or not self._claim(Claim(self.session.id, message_id)):
                raise errors.MessageExists(index=self._index)
        self.lookups.messages.add(message_id)
        return {"message_id": message_id, "parent_id": self.session.tip}

    def _message(self, entry: n.NewMessage) -> None:
        name = self.naming.name
        calls, results, has_text = [], [], False
        may_be_copy = self._index in self.lookups.identities
        verdict = self._counter.message(self._index, entry) if may_be_copy else ORIGINAL
        for number, part in enumerate(entry.parts):
            if isinstance(part, TextPart):
                has_text = has_text or _says_something(part)
            elif isinstance(part, ToolCallPart):
                call_id, is_copy = name(part.call_id) or "", number in verdict.parts
                calls.append(e.ToolCall(id=call_id, tool=name(part.name), inherited=is_copy))
            elif isinstance(part, ToolResultPart):
                call_id, is_copy = name(part.call_id) or "", number in verdict.parts
                tool = self.session.open_calls.get(call_id) or name(part.name)
                result = e.ToolResult(id=call_id, tool=tool, failed=part.failed, inherited=is_copy)
                results.append(result)
        model, role, injected = entry.model, entry.role, entry.injected
        content = {
            "parts": entry.parts,
            "preview": entry.preview or None,
            "names": self._names(model) if model or may_be_copy else None,
        }
        latest = self._corrected
        if latest and self._source and not latest.has_moved(self._source):
            place = {"message_id": latest.facts.message_id, "parent_id": latest.facts.parent_id}
        else:
            place = self._place(entry.id, entry.parent_id)
        facts: dict[str, Any] = {
            **place,
            "source": self._source,
            "role": role,
            "model": name(model) if model else None,
            "stop_reason": entry.stop_reason,
            "injected": injected,
            "untrusted": entry.untrusted,
            "inherited": entry.inherited,
            "visibility": entry.visibility,
            "spoken": has_text and not injected and role in ("user", "assistant"),
            "only_tools": bool(calls or results) and all(map(_serves_tools, entry.parts)),
            "calls": calls,
            "results": results,
            "derived_from": [],
            "repeats": list(entry.repeats),
            **verdict.facts,
        }
        added = (
            corrections.corrected(latest, facts) if latest else e.MessageAppended.unchecked(facts)
        )
        self.emit(added, e.MessageContent.unchecked(content))

    def _compaction(self, entry: n.Compaction) -> None:
        self._emit(
            e.Compacted,
            e.MessageContent(parts=entry.parts, preview=entry.preview or None),
            keep_from=self._known_message(entry.keep_from),
            **self._place(entry.id, entry.parent_id),
            trigger=entry.trigger,
            tokens_before=entry.tokens_before,
            inherited=entry.inherited,
            visibility=entry.visibility,
        )

    def _output_chunk(self, entry: n.OutputChunk) -> None:
        message_id = self.naming.message_id(entry.message_id)
        output = self.session.outputs.get(message_id)
        if output and output.redacted:
            return  # Drop the chunk quietly, since its writer cannot know of the redaction.
        size = len(entry.text.encode())
        limits.OUTPUT_BYTES.check(size + (output.size if output else 0))
        content = e.TextContent(text=entry.text, names=self.naming.spelled(entry.model))
        chunk = {"reasoning": entry.reasoning, "size": size}
        if output:
            self._emit(
                e.OutputContinued, content, message_id=message_id, started=output.started, **chunk
            )
        else:
            limits.OPEN_OUTPUTS.check(len(self.session.outputs) + 1)
            place = self._place(entry.message_id, None)
            self._emit(
                e.OutputStarted, content, **place, model=self.naming.name(entry.model), **chunk
            )

    def _output_end(self, entry: n.OutputEnd) -> None:
        message_id = self.naming.message_id(entry.message_id)
        output = self.session.outputs.get(message_id)
        if output is None:
            raise errors.OutputNotOpen(index=self._index)
        self._emit(
            e.OutputClosed,
            message_id=message_id,
            started=output.started,
            stop_reason=entry.stop_reason,
        )

    def _usage(self, entry: n.UsageReport) -> None:
        for facts in self._counter.usage(self._index, entry, self._source):
            if entry.covers != "request" and isinstance(facts, e.UsageRecorded):
                facts = facts.changed({"covers": entry.covers})
            names = self._names_with_id(entry, facts.response, entry.response_id)
            self.emit(facts, Content.unchecked({"names": names}) if names else None)

    def _names_with_id(
        self, entry: n.UsageReport | n.RunStart, digest: str | None, id_: str
    ) -> dict[str, str] | None:
        """Adds the id that `digest` stands for, if the agent's own file may have that id too.

        An export gives it, so that any tenant can match the two.
        """
        names = self._names(entry.model)
        if digest and (entry.source or is_providers(id_)):
            return {**(names or {}), f"#{digest}": id_}
        return names

    def _names(self, model: str) -> dict[str, str] | None:
        names = self.naming.spelled(model) if model else None
        identity = self.lookups.identities.get(self._index)
        if identity and (noted := export_hints.noted(identity.for_exports)):
            return {**(names or {}), export_hints.NAME: noted}
        return names

    def _subagent(self, entry: n.SubagentLink) -> None:
        if not (entry.child_id or entry.child_key):
            raise errors.InvalidArgument(f"Entry {self._index} needs a child_id or a child_key.")
        if run := self.live.run:
            limits.RUN_SUBAGENTS.check(len({*run.subagents, entry.child_id}))
        self._emit(
            e.SubagentLinked,
            self._names_content(entry.call_id),
            call_id=self.naming.name(entry.call_id),
            child_id=entry.child_id,
            cancellable=entry.cancellable,
            child_key=self.naming.session_key(entry.child_key),
        )

    def _run_start(self, entry: n.RunStart) -> None:
        claimed, is_late = self.live.run, telemetry.is_retold(entry)
        if self.session.run_id and not (is_late or (claimed and not claimed.started)):
            if claimed or not self._source:
                raise errors.RunActive(run_id=self.session.run_id)
            self.end_run("cancelled", "superseded")
        if not (claimed or is_late):
            self.drop_what_waits()
        record_id = entry.source.record_id if entry.source else ""
        names = self._names_with_id(entry, self._source.record if self._source else None, record_id)
        own_id = entry.harness_session_id or None
        self._emit(
            e.RunStarted,
            e.Details(names=names, harness_session_id=own_id) if names or own_id else None,
            run_id=claimed.id if claimed else f"run-{self.minted_id()}",
            provider=entry.provider,
            model=self.naming.name(entry.model),
            reasoning_effort=entry.reasoning_effort,
            context=entry.context,
            generation=entry.generation,
            sandbox=entry.sandbox,
            inherited=self._counter.is_copied_run(self._index, entry),
            late=is_late,
        )

    def _run_end(self, entry: n.RunEnd) -> None:
        runs.check_named(self.session, entry.run_id)
        if self.live.run:
            raise errors.InvalidArgument("A runner ends its run with FinishTurn.")
        if not self.session.run_id:
            if self._source:
                return
            raise errors.NoActiveRun
        self.end_run(entry.outcome, entry.stop_reason, error=entry.error)
        self.changes[-1].facts = self.changes[-1].facts.changed({"source": self._source})

    def _title(self, entry: n.Title) -> None:
        title = entry.text.strip()
        if entry.generated and (not title or self.session.title_source == "user"):
            return
        source = "harness" if entry.generated else "user" if title else "prompt"
        self._emit(e.SessionUpdated, e.Details(title=title), title=source)

    def _source_mark(self, entry: n.SourceMark) -> None:
        if not entry.side_file:
            source_id = self.naming.for_owner("source", entry.source.name)
            limits.SESSION_SOURCES.check(len({*self.session.sources, source_id}))
            stored = self.session.sources.get(source_id)
            generation, size = (stored.generation, stored.end) if stored else (0, 0)
            resumes_at = (entry.source.generation, entry.source.start)
            if resumes_at not in ((generation, size), (generation + 1, 0)):
                raise errors.SourceConflict(generation=generation, size=size)
        content = e.SourceContent(
            name=entry.source.name,
            path=entry.path,
            head=entry.head,
            sha256=entry.sha256,
            tail_sha256=entry.tail_sha256,
        )
        self._emit(e.SourceAdvanced, content, side_file=entry.side_file)
