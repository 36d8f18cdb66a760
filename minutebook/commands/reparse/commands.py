"""The command that reparses one session."""

import asyncio
import re
from contextlib import suppress
from functools import partial

from minutebook.api.reparse import Reparsed, ReparseSession
from minutebook.commands.counting.copy_links import link_anew
from minutebook.commands.counting.subagent_sums import withdraw_sums
from minutebook.commands.executor import Executor
from minutebook.commands.reparse.differences import Differences
from minutebook.commands.reparse.documents import Documents
from minutebook.commands.reparse.originals import CannotReparse, Originals
from minutebook.commands.reparse.remapping import Remapping
from minutebook.commands.reparse.stored import Stored, line_of
from minutebook.domain import bounded_json
from minutebook.domain.events import Caller
from minutebook.domain.session import events as e
from minutebook.domain.session import telemetry
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.project_names import short_name
from minutebook.domain.session.state import Session
from minutebook.formats import base as f
from minutebook.formats.pi import Pi
from minutebook.store.log.commit_conditions import StreamAt
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.stream import cursors


class ReparseCommands:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    async def reparse(self, caller: Caller, command: ReparseSession) -> Reparsed:
        """The corrections from files of lines take effect in one commit.

        If there are too many revised messages for that commit, some are appended ahead of it. They
        stay out of sight, so an interrupted reparse leaves the session as it was.
        """
        attempt = _Attempt(self._log, caller, command)
        async with self._executor.turn(command.session_id):
            while attempt.outcome is None:
                await self._executor.commit_with_retry(attempt.decide)
            if isinstance(report := attempt.outcome, Documents):
                report = await self._correct(caller, command, report)
        if report.status == "corrected" and not command.dry_run:
            await link_anew(self._log, self._executor, caller, command.session_id)
        if report.status != "skipped" and not command.dry_run:
            report = await self._withdraw_sums(caller, report)
        head = await asyncio.to_thread(self._log.rows.head)
        return report.changed({"token": cursors.token(head)})

    async def _withdraw_sums(self, caller: Caller, report: Reparsed) -> Reparsed:
        """The report also gets what is withdrawn from a parent, since its subagent caused that."""
        log = self._log
        session = await asyncio.to_thread(log.load, report.session_id)
        if not (session and session.origin.harness == Pi.harness):
            return report
        events = await asyncio.to_thread(log.of_type, [session.id], e.UsageRecorded.type)
        for event in await withdraw_sums(log, self._executor, caller, events, session):
            usage = event.facts_as(e.UsageCorrected).previous
            report = report.changed(
                {
                    "status": "corrected",
                    "responses_corrected": report.responses_corrected + 1,
                    "input_tokens": report.input_tokens - (usage.input_tokens or 0),
                    "output_tokens": report.output_tokens - (usage.output_tokens or 0),
                }
            )
        return report

    async def _correct(self, caller: Caller, command: ReparseSession, found: Documents) -> Reparsed:
        try:
            return await found.correct(self._executor, caller, dry_run=command.dry_run)
        except CannotReparse as why:
            return Reparsed(session_id=command.session_id, status="skipped", reason=str(why))


class _Attempt:
    def __init__(self, log: Log, caller: Caller, command: ReparseSession) -> None:
        self._log, self._caller, self._command = log, caller, command
        self.outcome: Reparsed | Documents | None = None
        """It is None until the last commit has been decided, or documents are left to correct."""

    def decide(self) -> UnitOfWork:
        session = self._log.session(self._caller.scope, self._command.session_id)
        pending, report = UnitOfWork(self._caller), partial(Reparsed, session_id=session.id)
        try:
            self.outcome = self._decide(session, pending)
        except CannotReparse as why:
            self.outcome = report(status="skipped", reason=str(why))
        return UnitOfWork(self._caller) if self._command.dry_run else pending

    def _decide(self, session: Session, pending: UnitOfWork) -> Reparsed | Documents | None:
        log = self._log
        if session.key_destroyed:
            raise CannotReparse("it was erased")
        if session.collected and self._caller.role != "admin":
            raise CannotReparse("a collector brought it, so only an admin may correct it")
        if session.live.run or session.outputs:
            raise CannotReparse("an agent is writing to it")
        stored = Stored(log, session)
        holder = self._holder(stored)
        if holder.documents and not holder.originals:
            return Documents(log, stored, holder)
        originals = Originals(log, holder)
        if any(isinstance(it.facts, e.MessageCorrected) for it in stored.events.values()):
            raise CannotReparse("a document has corrected some of its messages")
        new = Remapping(log, stored, holder, dry_run=self._command.dry_run)
        new.run(originals)
        if new.counts_a_copy:
            # The original will not count what this session gives up, so it must keep that.
            new = Remapping(log, stored, holder, dry_run=self._command.dry_run)
            new.run(originals := Originals(log, holder, with_neighbours=False))
        is_recent = _has_tallies(stored)
        if originals.lacked_a_neighbour and is_recent:
            # The import could read a file beside this one, and so knew more than is known here.
            return Reparsed(session_id=session.id, status="unchanged")
        # A redaction in either session fails the commit, so that nothing redacted is appended.
        pending.conditions.guards += {
            StreamAt(it.id, it.version) for it in (session, holder.session)
        }
        found = None
        if new.is_complete:
            project = None if is_recent else self._project(stored, originals)
            found = Differences(stored, new, project, log.owner_name_hasher(session.owner))
        if (
            session.telemetry_from
            and not self._command.dry_run
            and (not found or found.is_reordered)
        ):
            # As at an import, what the file lacks of the last messages will be put back after it.
            events = log.stream(session.id, after=session.telemetry_from - 1, sealed=False)
            telemetry.supersede(batch := EventBatch(session), events, by_file=True)
            pending.extend(log.key(session.id), session.version, batch.changes)
            return None
        if not found:
            pending.extend(log.key(session.id), session.version, new.revised)
            return None
        pending.extend(log.key(session.id), session.version, found.changes)
        # The claims keep later imports from adding the same records, or counting the same things.
        pending.conditions.claims += new.counts.new_claims()
        lacking = new.claims.difference(log.claims.holders(new.claims))
        pending.conditions.claims += [(claim, session.id) for claim in lacking]
        return found.report

    def _holder(self, stored: Stored) -> Stored:
        """The session that has the files. For an inline subagent, that is an ancestor."""
        session, seen = stored.session, set()
        sources = {line.source_id for it in stored.events.values() if (line := line_of(it.facts))}
        while not sources.intersection(session.sources) and session.id not in seen:
            seen.add(session.id)
            parent = self._log.spawner(session) if sources else None
            session = (parent and self._log.load(parent.id)) or session
        is_own = session.id == stored.session.id or session.key_destroyed or session.deleted
        return stored if is_own else Stored(self._log, session)

    def _project(self, stored: Stored, originals: Originals) -> str | None:
        """The right project, if the session was only named after its working folder."""
        origin, meta = stored.session.origin, {}
        with suppress(KeyError, ValueError):
            meta = f.fields(bounded_json.loads(stored.details[1].meta or "{}"))
        folder = f.name(re.split(r"[/\\]", f.text(meta.get("cwd")).rstrip("/\\"))[-1])
        naming = self._log.owner_name_hasher(stored.session.owner)
        if 1 not in stored.details or "git_remote" in meta or origin.project != naming.name(folder):
            return None
        described, on_disk = originals.described, self._command.repository
        recorded = described.get("project")
        # A transcript may record someone's fork, whose git files name the shared repository.
        is_same = "/" in on_disk and short_name(on_disk) == short_name(recorded or "")
        if '"git_remote"' in (described.get("meta") or "") and not is_same:
            return recorded
        return on_disk or recorded


def _has_tallies(stored: Stored) -> bool:
    """Whether the session was first imported by a release later than 0.1.0."""
    for event in stored.events.values():
        facts = event.facts
        if isinstance(facts, e.UsageRecorded) and (facts.tally or not facts.inherited):
            return facts.tally is not None
    return False
