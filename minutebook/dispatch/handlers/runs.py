"""What the run service's methods do. All answer from the log, so none waits for a read model."""

from asyncio import to_thread
from collections.abc import Awaitable, Callable
from typing import Any

from minutebook.api import runs as m
from minutebook.api.runs import (
    ANSWER,
    CANCEL_RUN,
    CLOSE_SESSION,
    COMPACT_SESSION,
    CONFIGURE_SESSION,
    LIST_HARNESSES,
    LIST_INTERACTIONS,
    PROMPT,
    RETRACT_STEER,
    RETRY_RUN,
    STEER,
)
from minutebook.commands.executor import Done
from minutebook.commands.runs.commands import RunCommands
from minutebook.dispatch.handlers.base import Handler, Handlers
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.identity.events import EVERY_OWNER
from minutebook.domain.runs import events as r
from minutebook.domain.runs.pending_claims import inbox_of
from minutebook.domain.session import description
from minutebook.domain.session.state import Session
from minutebook.store.log.event_log import Log
from minutebook.stream import cursors
from minutebook.stream.watch import Filter


class Running:
    def __init__(self, log: Log, commands: RunCommands) -> None:
        self._log = log
        self._commands = commands

    def handlers(self) -> Handlers:
        commands, harnesses = self._commands, self._log.runners.harnesses
        return {
            PROMPT: self._with_receipt(commands.prompt),
            STEER: self._with_receipt(commands.steer),
            RETRACT_STEER: self._with_receipt(commands.retract),
            CANCEL_RUN: self._with_receipt(commands.cancel),
            CONFIGURE_SESSION: self._with_receipt(commands.configure),
            COMPACT_SESSION: self._with_receipt(commands.compact),
            RETRY_RUN: self._with_receipt(commands.retry),
            CLOSE_SESSION: self._with_receipt(commands.close),
            ANSWER: self._with_receipt(commands.answer),
            LIST_INTERACTIONS: lambda caller, query: to_thread(self._inbox, caller, query),
            LIST_HARNESSES: lambda caller, _: to_thread(
                lambda: m.Harnesses(harnesses=harnesses(caller.tenant))
            ),
        }

    def _with_receipt(self, command: Callable[[Caller, Any], Awaitable[Done[Session]]]) -> Handler:
        async def handle(caller: Caller, request: Any) -> m.RunReceipt:
            return await to_thread(self._receipt, caller, await command(caller, request))

        return handle

    def _receipt(self, caller: Caller, done: Done[Session]) -> m.RunReceipt:
        session, events, token = done
        [before] = self._log.read((events[0].position - 1 if events else session.position) - 1, 1)
        watched = Filter(caller, session.id).name
        steers = (event.facts for event in events if isinstance(event.facts, r.SteerQueued))
        return m.RunReceipt(
            session_id=session.id,
            version=session.version,
            token=token,
            state=session.state,
            run_id=session.run_id or next((it.run_id for it in events if it.run_id), None),
            steer_id=next((facts.steer_id for facts in steers), None),
            cursor=cursors.cursor(before.epoch, before.position, before.leaf_hash, watched),
        )

    def _inbox(self, caller: Caller, query: m.ListInteractions) -> m.InteractionPage:
        """A page ends with a session, so it may run a little past its size."""
        if query.session_id:
            session = self._log.session(caller, query.session_id)
            return m.InteractionPage(interactions=self._waiting(session))
        mine = "" if caller.owner == EVERY_OWNER else f"{caller.owner}/"
        if not (query.page_token or mine).startswith(mine):
            raise errors.CursorMalformed
        after, size = query.page_token or mine, query.page_size
        claims = self._log.claims.in_scope(
            inbox_of(caller.tenant), size + 1, after, before=f"{mine}~"
        )
        found: list[m.Interaction] = []
        weight = 0
        for claim, session_id in claims:
            if len(found) >= size or weight > limits.PAGE_BYTES.value:
                return m.InteractionPage(interactions=found, next_page_token=after)
            rows = self._waiting(asking) if (asking := self._log.load(session_id)) else []
            found += rows
            weight += sum(len(row.model_dump_json()) for row in rows)
            after = claim.digest
        return m.InteractionPage(interactions=found, next_page_token=after * (len(claims) > size))

    def _waiting(self, session: Session) -> list[m.Interaction]:
        asked = [it for it in session.live.waiting.values() if it.answerable]
        events = self._log.fetch((session.id, it.version) for it in asked)
        titled = [(session.title.stream_id, session.title.version)] if session.title else []
        title = description.title(session, self._log.contents(titled))
        rows = []
        for it in asked:
            content = self._log.open(event := events[session.id, it.version])
            shown = content if isinstance(content, r.InteractionContent) else r.InteractionContent()
            row = m.Interaction(
                **it.opened.model_dump(include={"kind", "verdicts", "digest", "expires_at"}),
                id=it.opened.interaction_id,
                session_id=session.id,
                session_title=title,
                owner=session.owner,
                run_id=it.run_id,
                parts=shown.parts,
                choices=shown.choices,
                opened_at=event.recorded_at,
                outlived_its_run=it.run_id != session.run_id,
            )
            rows.append(row)
        return rows
