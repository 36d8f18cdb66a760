"""The runs, steers and interactions in a session's state, and how events change them."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from minutebook.domain import limits
from minutebook.domain.events import Facts
from minutebook.domain.messages import Usage
from minutebook.domain.runs import events as r
from minutebook.domain.runs.choices import DEFAULT_LIMITS, Choices, RunLimits
from minutebook.domain.session import briefing as b
from minutebook.domain.session import events as e
from minutebook.domain.values import Model

Fields = dict[str, Any]
_CARRIED = {"queued_at", "cause", "deadline", "grants", "request", "seeding"}


class Run(Model):
    """A run that is queued for a runner, or driven by one."""

    id: str
    queued: int
    queued_at: datetime
    cause: r.Cause
    prompt: list[int] = []
    """The versions of the messages that the agent is answering, or is about to."""
    cautioned: bool = False
    """Whether the prompt warns the agent that an earlier attempt may have done part of the work."""
    deadline: datetime | None = None
    grants: list[str] = []
    unseen: list[int] = []
    """Versions of messages delivered before the agent started, which are not in the prompt."""
    request: int | None = None
    seeding: bool = False
    """Whether the agent is still reading the service's context, and has yet to get the request."""

    claim: r.RunClaimed | None = None
    lease: int = 0
    started: bool = False
    catching_up: bool = False
    """Whether the history is sent with the prompt. Only an answer shows that the agent got it."""
    tainted: bool = False
    """Whether the history changed after the runner read it. If so, the agent is not resumed."""
    stopping: str | None = None
    stop_by: datetime | None = None
    orders: int = 0
    """The version of the last event that the runner has to act on."""
    subagents: dict[str, bool] = {}
    """For each subagent's session id, whether that subagent can be cancelled alone."""
    stopped_subagents: list[str] = []

    responding: bool = False
    turns: int = 0
    tool_calls: int = 0
    failures: int = 0
    tokens: int = 0


class Retry(Model):
    """What is kept of a run that failed and may be tried again."""

    prompt: list[int]
    cause: r.Cause
    begun: bool = False
    cautioned: bool = False


class Steer(Model):
    version: int
    bound: bool = False


class Interaction(Model):
    opened: r.InteractionOpened
    version: int
    run_id: str | None = None
    answerable: bool = False
    """False if the interaction is only recorded here, and is answered in an editor."""
    answer: r.InteractionAnswered | None = None
    answer_version: int = 0


class Agent(Model):
    """The agent's own session, which can be resumed. It lacks only the `unseen` messages."""

    version: int
    run_id: str
    lease: int
    harness: str | None = None
    workspace: str | None = None
    cost_before: float = 0.0
    unseen: list[int] = []


class RunState(Model):
    choices: Choices = Choices()
    run: Run | None = None
    steers: dict[str, Steer] = {}
    interactions: dict[str, Interaction] = {}
    agent: Agent | None = None
    retry: Retry | None = None
    place: str | None = None
    revision: str | None = None
    branch_version: int | None = None
    closed: bool = False
    last_run_id: str | None = None
    ever_claimed: bool = False
    briefing: b.SessionBriefed | None = None
    requests: dict[int, int] = {}
    """Maps the version of each waiting service message to its `approval_seconds`, oldest first."""
    replay: list[list[e.EventRef]] = []
    """The turns that a replay has still to send."""
    routed: bool = True
    """Whether a service may still route further messages to this session."""

    @property
    def waiting(self) -> dict[str, Interaction]:
        return {id_: it for id_, it in self.interactions.items() if it.answer is None}

    @property
    def limits(self) -> RunLimits:
        return self.choices.limits or DEFAULT_LIMITS

    @property
    def deadline(self) -> datetime | None:
        """When to ask the run to stop or, if it has already been asked, when to end it by force."""
        if not (run := self.run):
            return None
        if run.stopping:
            return run.stop_by
        allowed = timedelta(seconds=self.limits.seconds or limits.RUN_SECONDS.value)
        ends = (run.deadline, run.claim.claimed_at + allowed if run.claim else None)
        return min(filter(None, ends), default=None)


def evolve_live(
    live: RunState, facts: Facts, version: int, run_id: str | None, usage: Usage
) -> RunState:
    """Applies one event to `live`. `run_id` and `usage` are the session's values before it."""
    if isinstance(facts, e.RunStarted):
        return live.changed(_started(live, facts, version, usage))
    if isinstance(facts, r.InteractionOpened):
        return live.changed(_asked(live, facts, version, run_id))
    apply = _APPLY.get(type(facts))
    return live.changed(fields) if apply and (fields := apply(live, facts, version)) else live


def _of_run(live: RunState, **fields: Any) -> Fields:
    return {"run": live.run.changed(fields)} if live.run else {}


def _chosen(live: RunState, choices: Choices) -> Fields:
    if choices.workspace == live.choices.workspace:
        return {"choices": choices}
    return {"choices": choices, "place": None, "revision": None, "branch_version": None}


def _queued(live: RunState, facts: r.RunQueued, version: int) -> Fields:
    carried = facts.model_dump(include=_CARRIED)
    if facts.repeats and live.retry:
        carried["cautioned"] = live.retry.cautioned or live.retry.begun
    run = Run(id=facts.run_id, queued=version, prompt=facts.repeats, **carried)
    fields = _chosen(live, facts.choices) | _without_requests(live, [facts.request])
    if facts.cause == "replay":
        fields["replay"] = live.replay[len(live.replay) - facts.replay_left :]
    elif facts.cause == "prompt":  # A person's own prompt ends the replay.
        fields["replay"] = []
    return {**fields, "run": run, "retry": None, "closed": False}


def _without_requests(live: RunState, versions: Sequence[int | None]) -> Fields:
    return {"requests": {at: it for at, it in live.requests.items() if at not in versions}}


def _claimed(live: RunState, facts: r.RunClaimed, version: int) -> Fields:
    return {**_of_run(live, claim=facts, lease=version), "place": facts.place, "ever_claimed": True}


def _started(live: RunState, facts: e.RunStarted, version: int, usage: Usage) -> Fields:
    if not (run := live.run):
        return {"agent": None, "retry": None}
    before = live.agent if facts.context == "native" else None
    agent = Agent(
        version=version,
        run_id=run.id,
        lease=run.lease,
        harness=live.choices.harness,
        workspace=live.choices.workspace,
        cost_before=before.cost_before if before else usage.cost_usd or 0.0,
        unseen=run.unseen,
    )
    catching_up = facts.context == "handover" or bool(before and before.unseen)
    started = _of_run(live, started=True, unseen=[], catching_up=catching_up)
    return {**started, "agent": None if run.tainted else agent}


def _ended(live: RunState, facts: e.RunEnded, _version: int) -> Fields:
    if not (run := live.run):
        return {}
    retry = Retry(prompt=run.prompt, cause=run.cause, begun=run.started, cautioned=run.cautioned)
    unheard = [] if run.started else [v for v in (*run.prompt, *run.unseen) if v > run.queued]
    in_doubt = run.catching_up and not run.turns and facts.outcome != "completed"
    return {
        **({"agent": None} if in_doubt else _add_unseen_messages(live, sorted(unheard))),
        "run": None,
        "retry": retry if facts.retryable and run.prompt else None,
        "last_run_id": facts.run_id,
        "replay": live.replay if facts.outcome == "completed" or facts.retryable else [],
    }


def _stopping(live: RunState, facts: r.StopRequested, version: int) -> Fields:
    if live.run and facts.subagent_id:
        stopped = [*live.run.stopped_subagents, facts.subagent_id]
        return _of_run(live, stopped_subagents=stopped, orders=version)
    return _of_run(live, stopping=facts.reason, stop_by=facts.deadline, orders=version)


def _message(live: RunState, facts: e.MessageAppended, version: int) -> Fields:
    if not (run := live.run) or facts.delivered:
        return _unseen(live, facts, version)
    # After the claim, only steers extend the prompt. Other user messages come from the agent.
    if facts.role == "user" and (not run.claim or facts.derived_from):
        return _of_run(live, prompt=[*run.prompt, version], responding=False)
    failures = run.failures
    for result in facts.results:
        failures = failures + 1 if result.failed else 0
    speaks = facts.role == "assistant"
    return _of_run(
        live,
        turns=run.turns + (speaks and not run.responding),
        responding=speaks,
        tool_calls=run.tool_calls + len(facts.calls),
        failures=failures,
    )


def _output(live: RunState, facts: e.OutputStarted, version: int) -> Fields:
    if not (run := live.run):
        return _unseen(live, facts, version)
    return _of_run(live, turns=run.turns + (not run.responding), responding=True)


def _unseen(live: RunState, _facts: Facts, version: int) -> Fields:
    if not (run := live.run) or run.started:
        return _add_unseen_messages(live, [version])
    if len(run.unseen) >= limits.UNSEEN_MESSAGES.value:
        return {"agent": None, **_of_run(live, tainted=True)}
    return _of_run(live, unseen=[*run.unseen, version])


def _add_unseen_messages(live: RunState, versions: list[int]) -> Fields:
    if not (agent := live.agent):
        return {}
    if len(unseen := [*agent.unseen, *versions]) > limits.UNSEEN_MESSAGES.value:
        return {"agent": None}
    return {"agent": agent.changed({"unseen": unseen})}


def _redacted(live: RunState, facts: e.ContentRedacted, _version: int) -> Fields:
    """Forgets the agent's own session, so that it is not resumed with the redacted content."""

    lost = [] if facts.replaced else facts.versions

    def rest(versions: list[int]) -> list[int]:
        return [version for version in versions if version not in lost]

    fields: Fields = {"agent": None, **_without_requests(live, lost)}
    if run := live.run:
        fields |= _of_run(live, prompt=rest(run.prompt), tainted=bool(run.claim))
    if live.retry and rest(live.retry.prompt) != live.retry.prompt:
        fields["retry"] = None
    return fields


def _diverged(live: RunState, _facts: Facts, _version: int) -> Fields:
    return {"agent": None} if live.agent and not live.run else {}


def _spent(live: RunState, facts: e.UsageRecorded, _version: int) -> Fields:
    if not live.run or facts.inherited:
        return {}
    return _of_run(live, tokens=live.run.tokens + _tokens(facts.usage))


def _corrected(live: RunState, facts: e.UsageCorrected, _version: int) -> Fields:
    if not live.run:
        return {}
    return _of_run(live, tokens=live.run.tokens + _tokens(facts.usage) - _tokens(facts.previous))


def _tokens(usage: Usage) -> int:
    return sum(filter(None, (usage.input_tokens, usage.output_tokens, usage.cache_write_tokens)))


def _linked(live: RunState, facts: e.SubagentLinked, _version: int) -> Fields:
    if not (live.run and facts.child_id):
        return {}
    return _of_run(live, subagents=live.run.subagents | {facts.child_id: facts.cancellable})


def _steered(live: RunState, facts: r.SteerQueued, version: int) -> Fields:
    return {"steers": live.steers | {facts.steer_id: Steer(version=version, bound=facts.bound)}}


def _steer_closed(live: RunState, facts: r.SteerClosed, _version: int) -> Fields:
    steers = {id_: steer for id_, steer in live.steers.items() if id_ != facts.steer_id}
    return {"steers": steers}


def _asked(live: RunState, facts: r.InteractionOpened, version: int, run_id: str | None) -> Fields:
    asked = Interaction(opened=facts, version=version, run_id=run_id, answerable=bool(live.run))
    return {"interactions": live.interactions | {facts.interaction_id: asked}}


def _answered(live: RunState, facts: r.InteractionAnswered, version: int) -> Fields:
    if not (asked := live.interactions.get(facts.interaction_id)):
        return {}
    answered = asked.changed({"answer": facts, "answer_version": version})
    grants = list(live.run.grants) if live.run else []
    if facts.by == "remembered" and asked.opened.subject in grants:
        grants.remove(asked.opened.subject)
    return {
        "interactions": live.interactions | {facts.interaction_id: answered},
        **_of_run(live, orders=version, grants=grants),
    }


def _interaction_closed(live: RunState, facts: r.InteractionClosed, _version: int) -> Fields:
    rest = {id_: it for id_, it in live.interactions.items() if id_ != facts.interaction_id}
    return {"interactions": rest}


_APPLY: dict[type[Facts], Callable[[RunState, Any, int], Fields]] = {
    r.SessionConfigured: lambda live, facts, version: (
        _chosen(live, facts.choices) | _of_run(live, orders=version)
    ),
    r.RunQueued: _queued,
    r.ReplayPlanned: lambda _live, facts, _version: {"replay": facts.turns},
    r.RunClaimed: _claimed,
    r.StopRequested: _stopping,
    r.TurnEnded: lambda live, *_: _of_run(
        live, prompt=[], cause="steer", cautioned=False, seeding=False
    ),
    e.RunEnded: _ended,
    e.MessageAppended: _message,
    e.OutputStarted: _output,
    e.UsageRecorded: _spent,
    e.UsageCorrected: _corrected,
    e.SubagentLinked: _linked,
    e.Rewound: _diverged,
    e.Compacted: _diverged,
    e.ContentRedacted: _redacted,
    r.SteerQueued: _steered,
    r.SteerClosed: _steer_closed,
    r.InteractionAnswered: _answered,
    r.InteractionClosed: _interaction_closed,
    r.WorkspaceObserved: lambda _live, facts, version: {
        "revision": facts.revision,
        "branch_version": version,
    },
    r.SessionClosed: lambda *_: {"closed": True, "routed": False},
    e.SessionCleared: lambda *_: {"routed": False},
    e.SessionDeleted: lambda *_: {"routed": False},
    b.SessionBriefed: lambda _live, facts, _version: {"briefing": facts},
    b.RequestReceived: lambda live, facts, version: {
        "requests": live.requests | {version: facts.approval_seconds}
    },
    b.RequestDropped: lambda live, facts, _version: _without_requests(live, [facts.received]),
}
