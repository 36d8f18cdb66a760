"""What the runner service's methods do. The two that wait are woken by the log."""

from asyncio import to_thread
from collections.abc import Sequence
from itertools import islice

from minutebook.api.runners import (
    CLAIM_RUN,
    FINISH_TURN,
    OFFER,
    POLL_RUN,
    Assignment,
    Claimed,
    ClaimRun,
    FinishTurn,
    NextTurn,
    Offer,
    Orders,
    PollRun,
    Releases,
    Ruling,
)
from minutebook.api.sessions import Message
from minutebook.commands.runs.commands import RunCommands
from minutebook.commands.runs.credentials import credential_key
from minutebook.dispatch.handlers.base import Handlers
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.runs import events as r
from minutebook.domain.runs import rules as runs
from minutebook.domain.runs.choices import Names
from minutebook.domain.runs.credentials import credential
from minutebook.domain.runs.pending_claims import lease_id
from minutebook.domain.runs.state import Agent
from minutebook.domain.session import events as e
from minutebook.domain.session.state import Session
from minutebook.projections.from_log.sessions import row_of
from minutebook.projections.transcript.messages import message_at
from minutebook.store.log.event_log import Log
from minutebook.stream.follower import Follower

_ORDERS = (r.StopRequested, r.InteractionAnswered, r.SessionConfigured, e.RunEnded)
_ERASURES = (e.ContentRedacted.type, e.KeyDestroyed.type)


class Dispatching:
    def __init__(self, log: Log, commands: RunCommands, follower: Follower) -> None:
        self._log = log
        self._commands = commands
        self._follower = follower

    def handlers(self) -> Handlers:
        return {
            OFFER: lambda caller, offer: to_thread(self._offer, caller, offer),
            CLAIM_RUN: self._claim,
            POLL_RUN: self._poll,
            FINISH_TURN: self._finish_turn,
        }

    def _offer(self, caller: Caller, offer: Offer) -> Releases:
        def is_wanted(session_id: str) -> bool:
            it = self._log.load(session_id)
            if it is None or it.tenant != caller.tenant or it.deleted or it.key_destroyed:
                return False
            return not (it.live.closed or it.successor_id) and bool(self._resumable(it))

        runner = f"{caller.actor}/{offer.runner}"
        self._log.runners.offer(runner, caller.tenant, offer.harnesses, online=not offer.leaving)
        unwanted = [id_ for id_ in offer.idle_session_ids if not is_wanted(id_)]
        erased = map(self._log.load, self._log.runners.without_key(offer.stored_session_ids))
        own = [it.id for it in erased if it and it.tenant == caller.tenant]
        return Releases(session_ids=unwanted + own)

    async def _claim(self, caller: Caller, command: ClaimRun) -> Claimed:
        position = self._follower.head
        session = await self._commands.claim(caller, command)
        if not session and command.wait:
            await self._follower.until(position, lambda event: type(event.facts) is r.RunQueued, 1)
            session = await self._commands.claim(caller, command)
        return Claimed(assignment=await to_thread(self._assignment, session) if session else None)

    async def _poll(self, caller: Caller, poll: PollRun) -> Orders:
        def is_order(event: Event) -> bool:
            return event.stream_id == poll.session_id and isinstance(event.facts, _ORDERS)

        position = self._follower.head
        orders, lease_seconds = await to_thread(self._orders, caller, poll, renew=True)
        if orders.version <= poll.after:
            await self._follower.until(
                position, is_order, min(lease_seconds / 3, limits.POLL_SECONDS.value)
            )
            orders, _ = await to_thread(self._orders, caller, poll, renew=False)
        return orders

    async def _finish_turn(self, caller: Caller, command: FinishTurn) -> NextTurn:
        session, _, token = await self._commands.finish_turn(caller, command)
        run = session.live.run
        prompt = run.prompt if run and run.lease == command.lease else []
        return NextTurn(prompt=await to_thread(self._messages, session, prompt), token=token)

    def _orders(self, caller: Caller, poll: PollRun, *, renew: bool) -> tuple[Orders, int]:
        session = self._log.session(caller, poll.session_id)
        run = runs.leased(session, caller.actor, poll.lease)
        seconds = run.claim.lease_seconds if run.claim else 0
        if renew and not self._log.runners.renew(lease_id(session) or "", seconds):
            raise errors.LeaseLost
        answered = [it for it in session.live.interactions.values() if it.run_id == run.id]
        texts = self._log.contents((session.id, it.answer_version) for it in answered)
        rulings = [
            Ruling(
                **it.answer.model_dump(include={"interaction_id", "verdict", "by"}),
                answer=getattr(texts.get((session.id, it.answer_version)), "text", ""),
            )
            for it in answered
            if it.answer
        ]
        orders = Orders(
            version=run.orders,
            stop=run.stopping,
            mode=session.live.choices.mode or "default",
            rulings=rulings,
            stopped_subagents=run.stopped_subagents,
        )
        return orders, seconds

    def _assignment(self, session: Session) -> Assignment | None:
        live, row = session.live, row_of(self._log, session)
        if (run := live.run) is None:
            return None
        servers = live.briefing.mcp_servers if live.briefing else None
        key, origin = credential_key(self._log, session), session.origin
        target = origin.parent_id if origin.relation == "debug" else None
        assignment = Assignment(
            session=row,
            run_id=run.id,
            lease=run.lease,
            cause=run.cause,
            choices=live.choices,
            prompt=self._messages(session, run.prompt),
            context_version=run.queued,
            briefed=bool(live.briefing),
            credential=credential(key, session.id, target) if target else "",
            credential_key=key,
            mcp_servers=None if servers is None else Names(names=servers),
        )
        if (agent := self._resumable(session)) is None:
            return assignment
        resumable = {
            "agent_session_id": row.harness_session_id or "",
            "agent_run_id": agent.run_id,
            "agent_cost_usd": max((session.usage.cost_usd or 0) - agent.cost_before, 0),
            "unseen": self._messages(session, [v for v in agent.unseen if v not in run.prompt]),
        }
        return assignment.changed(resumable)

    def _resumable(self, session: Session) -> Agent | None:
        """Its agent was handed the words of ancestors and a context, so erasures there count."""
        agent, chosen = session.live.agent, session.live.choices
        if not agent or (agent.harness, agent.workspace) != (chosen.harness, chosen.workspace):
            return None
        handed = list(islice(self._log.lineage(session), 1, None))
        passage = session.live.briefing and session.live.briefing.passage
        if passage and (source := self._log.load(passage.session_id, fresh=False)):
            handed += self._log.lineage(source)
        if handed:
            [claimed] = self._log.fetch([(session.id, agent.lease)]).values()
            for source_id, _ in handed:
                then = self._log.rows.version_at(source_id, position=claimed.position)
                if self._log.page(source_id, then, 1, _ERASURES):
                    return None
        return agent

    def _messages(self, session: Session, versions: Sequence[int]) -> list[Message]:
        events = self._log.fetch((session.id, version) for version in versions)
        return [message_at(self._log, events[session.id, v], session.version) for v in versions]
