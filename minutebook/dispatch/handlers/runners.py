"""Handlers for the calls that a runner makes. Long polls are woken by new events in the log."""

from asyncio import to_thread
from collections.abc import Sequence
from itertools import islice

from minutebook.api import runners as api
from minutebook.api.sessions import Message
from minutebook.commands.runs.credentials import credential_key
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors, limits
from minutebook.domain.events import Event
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

_ORDERS = (r.StopRequested, r.InteractionAnswered, r.SessionConfigured, e.RunEnded)
_ERASURES = (e.ContentRedacted.type, e.KeyDestroyed.type)


@handles(api.OFFER)
def offer_harnesses(context: Context, offer: api.Offer) -> api.Releases:
    def is_wanted(session_id: str) -> bool:
        it = context.log.load(session_id)
        if it is None or it.tenant != context.caller.tenant or it.deleted or it.key_destroyed:
            return False
        return not (it.live.closed or it.successor_id) and bool(_resumable(context.log, it))

    runner = f"{context.caller.actor}/{offer.runner}"
    context.log.runners.offer(
        runner, context.caller.tenant, offer.harnesses, online=not offer.leaving
    )
    unwanted = [id_ for id_ in offer.idle_session_ids if not is_wanted(id_)]
    erased = map(context.log.load, context.log.keys.destroyed(offer.stored_session_ids))
    own = [it.id for it in erased if it and it.tenant == context.caller.tenant]
    return api.Releases(session_ids=unwanted + own)


@handles(api.CLAIM_RUN)
async def claim_run(context: Context, command: api.ClaimRun) -> api.Claimed:
    position = context.backend.follower.head
    session = await context.backend.runs.claim(context.caller, command)
    if not session and command.wait:
        await context.backend.follower.until(
            position, lambda event: type(event.facts) is r.RunQueued, 1
        )
        session = await context.backend.runs.claim(context.caller, command)
    return api.Claimed(
        assignment=await to_thread(_assignment, context.log, session) if session else None
    )


@handles(api.POLL_RUN)
async def poll_run(context: Context, poll: api.PollRun) -> api.Orders:
    def is_order(event: Event) -> bool:
        return event.stream_id == poll.session_id and isinstance(event.facts, _ORDERS)

    position = context.backend.follower.head
    orders, lease_seconds = await to_thread(_orders, context, poll, renew=True)
    if orders.version <= poll.after:
        await context.backend.follower.until(
            position, is_order, min(lease_seconds / 3, limits.POLL_SECONDS.value)
        )
        orders, _ = await to_thread(_orders, context, poll, renew=False)
    return orders


@handles(api.FINISH_TURN)
async def finish_turn(context: Context, command: api.FinishTurn) -> api.NextTurn:
    session, _, token = await context.backend.runs.finish_turn(context.caller, command)
    run = session.live.run
    prompt = run.prompt if run and run.lease == command.lease else []
    return api.NextTurn(
        prompt=await to_thread(_messages, context.log, session, prompt), token=token
    )


def _orders(context: Context, poll: api.PollRun, *, renew: bool) -> tuple[api.Orders, int]:
    session = context.session(poll.session_id)
    run = runs.leased(session, context.caller.actor, poll.lease)
    seconds = run.claim.lease_seconds if run.claim else 0
    if renew and not context.log.runners.renew(lease_id(session) or "", seconds):
        raise errors.LeaseLost
    answered = [it for it in session.live.interactions.values() if it.run_id == run.id]
    texts = context.log.contents((session.id, it.answer_version) for it in answered)
    rulings = [
        api.Ruling(
            **it.answer.model_dump(include={"interaction_id", "verdict", "by"}),
            answer=getattr(texts.get((session.id, it.answer_version)), "text", ""),
        )
        for it in answered
        if it.answer
    ]
    orders = api.Orders(
        version=run.orders,
        stop=run.stopping,
        mode=session.live.choices.mode or "default",
        rulings=rulings,
        stopped_subagents=run.stopped_subagents,
    )
    return orders, seconds


def _assignment(log: Log, session: Session) -> api.Assignment | None:
    live, row = session.live, row_of(log, session)
    if (run := live.run) is None:
        return None
    servers = live.briefing.mcp_servers if live.briefing else None
    key, origin = credential_key(log, session), session.origin
    target = origin.parent_id if origin.relation == "debug" else None
    assignment = api.Assignment(
        session=row,
        run_id=run.id,
        lease=run.lease,
        cause=run.cause,
        choices=live.choices,
        prompt=_messages(log, session, run.prompt),
        context_version=run.queued,
        briefed=bool(live.briefing),
        credential=credential(key, session.id, target) if target else "",
        credential_key=key,
        mcp_servers=None if servers is None else Names(names=servers),
    )
    if (agent := _resumable(log, session)) is None:
        return assignment
    resumable = {
        "agent_session_id": row.harness_session_id or "",
        "agent_run_id": agent.run_id,
        "agent_cost_usd": max((session.usage.cost_usd or 0) - agent.cost_before, 0),
        "unseen": _messages(log, session, [v for v in agent.unseen if v not in run.prompt]),
    }
    return assignment.changed(resumable)


def _resumable(log: Log, session: Session) -> Agent | None:
    """The agent's own session, if it can be resumed.

    The agent was given text from the session's ancestors and from its briefing. If any of that
    text has since been erased, the agent still remembers it and must not be resumed.
    """
    agent, chosen = session.live.agent, session.live.choices
    if not agent or (agent.harness, agent.workspace) != (chosen.harness, chosen.workspace):
        return None
    handed = list(islice(log.lineage(session), 1, None))
    passage = session.live.briefing and session.live.briefing.passage
    if passage and (source := log.load(passage.session_id, fresh=False)):
        handed += log.lineage(source)
    if handed:
        [claimed] = log.fetch([(session.id, agent.lease)]).values()
        for source_id, _ in handed:
            then = log.rows.version_at(source_id, position=claimed.position)
            if log.page(source_id, then, 1, _ERASURES):
                return None
    return agent


def _messages(log: Log, session: Session, versions: Sequence[int]) -> list[Message]:
    events = log.fetch((session.id, version) for version in versions)
    return [message_at(log, events[session.id, v], session.version) for v in versions]
