"""The rules of a run that a runner drives: from its prompt, through its controls, to its end."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from minutebook.domain import errors, limits
from minutebook.domain.entries import Outcome
from minutebook.domain.messages import TextPart, ToolCallPart
from minutebook.domain.runs import events as r
from minutebook.domain.runs.choices import DEFAULT_LIMITS, Choices, RunLimits, fenced
from minutebook.domain.runs.state import Interaction, Run
from minutebook.domain.session import events as e
from minutebook.domain.session.briefing import RequestReceived
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.state import Session

_ASKED_FOR = ("cancelled", "closed")
_RETRY = (
    "The last attempt at the request above failed before it was finished. "
    "Check what has already been done, then go on with it."
)
_SEED = "The first message comes next. For now use no tool, and answer only: Ready."
_VERDICT = "You were interrupted while waiting for an answer from the user. {what}\n{asked}"


def check_named(session: Session, run_id: str | None) -> None:
    if run_id and run_id != session.run_id:
        raise errors.StaleRunControl(run_id=run_id)


def leased(session: Session, principal: str, lease: int) -> Run:
    run = session.live.run
    if not (run and run.claim and (run.claim.principal, run.lease) == (principal, lease)):
        raise errors.LeaseLost
    return run


def check_writer(session: Session, principal: str, lease: int | None) -> None:
    """Refuses a write without a lease during a runner's run, and any write with a stale lease."""
    if lease is not None:
        leased(session, principal, lease)
    elif session.live.run:
        raise errors.RunActive(run_id=session.run_id)


def check_subagents_writer(
    parent: Session, subagent_id: str, principal: str, lease: int | None
) -> None:
    """Checks a write to a subagent's session, which needs the lease of its parent's run.

    The runner's own principal may leave the lease out, as runners of release 0.1 do.
    """
    run = parent.live.run
    if lease is not None:
        leased(parent, principal, lease)
    elif run and run.claim and subagent_id in run.subagents and run.claim.principal != principal:
        raise errors.RunActive(run_id=run.id)


# Beginning


def begin(
    d: EventBatch,
    cause: r.Cause,
    choices: Choices,
    *,
    deadline: datetime | None = None,
    repeats: Sequence[int] = (),
    replay_left: int = 0,
) -> None:
    """Queues a run that someone asked for. Earlier runs' steers and interactions are dropped."""
    _idle(d)
    d.drop_what_waits()
    _queue(d, cause, choices, deadline=deadline, repeats=list(repeats), replay_left=replay_left)


def prompt(d: EventBatch, said: e.MessageContent, choices: Choices) -> None:
    begin(d, "prompt", choices)
    d.say(said)


def receive(d: EventBatch, received: RequestReceived, text: str) -> None:
    """Queues a message to a service. Each message gets its own run, in order of arrival."""
    most = limits.WAITING_REQUESTS
    if len(d.live.requests) >= most.value:
        raise errors.ServiceBusy(limit=most.name, maximum=most.value)
    if d.session.run_id and not d.live.run:
        raise errors.ServiceBusy("The owner is recording a run in this session; try again later.")
    d.emit(received, e.TextContent(text=text))
    carry_on(d)


def compact(d: EventBatch, choices: Choices) -> None:
    begin(d, "compact", choices)
    d.say("/compact", injected=True)


def check_retryable(d: EventBatch, run_id: str | None) -> None:
    """Raises unless the last run can be retried. `run_id`, if given, must be that run's id."""
    _idle(d)
    if run_id and run_id != d.live.last_run_id:
        raise errors.StaleRunControl(run_id=run_id)
    if not d.live.retry:
        raise errors.NotRetryable


def retry(d: EventBatch, choices: Choices) -> None:
    if not (failed := d.live.retry):
        raise errors.NotRetryable
    compacts = failed.cause == "compact"
    begin(d, "compact" if compacts else "retry", choices, repeats=failed.prompt)
    if failed.begun and not (failed.cautioned or compacts):
        d.say(_RETRY, injected=True)


def claim(
    d: EventBatch, principal: str, runner: str, lease_seconds: int, place: str | None
) -> None:
    """Leases the queued run, or ends it if its deadline has passed or its prompt was redacted."""
    if not (run := d.live.run) or run.claim:
        return
    if _is_due(d):
        _stop(d, run, "time_limit")
    elif not run.prompt:
        finish_turn(d, "cancelled", "redacted")
    else:
        claimed = r.RunClaimed(
            run_id=run.id,
            principal=principal,
            runner=runner,
            lease_seconds=lease_seconds,
            claimed_at=d.now,
            place=place,
        )
        d.emit(claimed)


# Controls


def configure(d: EventBatch, choices: Choices, *, unpin: bool = False) -> None:
    """Sets the choices. With `unpin`, the next run may use any folder of the workspace's name."""
    now = d.live.choices
    if (choices.harness, choices.workspace) != (now.harness, now.workspace) or unpin:
        _idle(d)
        d.drop_what_waits()  # A request made in one workspace must not be granted in another.
    if unpin:
        d.emit(r.SessionConfigured(choices=choices.changed({"workspace": None})))
    if choices != d.live.choices:
        d.emit(r.SessionConfigured(choices=choices))
        enforce_limits(d)


def cancel(d: EventBatch, reason: str = "cancelled") -> None:
    run = _driven(d)
    d.drop_what_waits()
    if run.stopping not in _ASKED_FOR:
        _stop(d, run, reason)


def cancel_subagent(d: EventBatch, subagent_id: str) -> None:
    run = _driven(d)
    if subagent_id not in run.subagents:
        raise errors.InvalidArgument(
            "subagent_id: this run has no such subagent.", field="subagent_id"
        )
    if not run.subagents[subagent_id]:
        raise errors.Unsupported("The agent cannot cancel this subagent alone; cancel the run.")
    if subagent_id not in run.stopped_subagents:
        d.emit(r.StopRequested(run_id=run.id, reason="cancelled", subagent_id=subagent_id))


def close(d: EventBatch) -> None:
    d.drop_requests("closed")
    if d.session.run_id:
        cancel(d, "closed")
    d.drop_what_waits()
    if not d.live.closed:
        d.emit(r.SessionClosed())


def steer(d: EventBatch, said: e.MessageContent, *, bound: bool) -> None:
    """Queues a steer. If the session has no run, the steer starts one."""
    if not d.live.run:
        _idle(d)
        d.drop_what_waits()
    limits.WAITING_STEERS.check(len(d.live.steers) + 1)
    change = d.emit(r.SteerQueued(steer_id=f"steer-{d.minted_id()}", bound=bound), said)
    change.blobs = tuple(part.blob for part in said.parts if part.blob)
    carry_on(d)


def retract(d: EventBatch, steer_id: str) -> None:
    if steer_id not in d.live.steers:
        raise errors.SteerNotWaiting
    d.emit(r.SteerClosed(steer_id=steer_id, outcome="retracted"))


def enforce_limits(d: EventBatch) -> None:
    if not (run := d.live.run) or run.stopping:
        return
    most = vars(DEFAULT_LIMITS.under(d.live.limits))
    reached = {
        "turn_limit": run.turns > most["turns"],
        "tool_call_limit": run.tool_calls > most["tool_calls"],
        "failure_limit": run.failures >= most["failures"],
        "token_limit": run.tokens > most["tokens"],
        "time_limit": _is_due(d),
    }
    if reason := next((name for name, past in reached.items() if past), None):
        _stop(d, run, reason)


def meet_deadline(d: EventBatch) -> None:
    if (run := d.live.run) and run.stopping and _is_due(d):
        finish_turn(d, "failed", run.stopping, error="Its runner did not stop it in time.")
    else:
        enforce_limits(d)


# Ending


def finish_turn(
    d: EventBatch,
    outcome: Outcome,
    stop_reason: str | None,
    *,
    error: str = "",
    retryable: bool = False,
) -> None:
    """Ends the agent's turn, and with it the run, unless there is more to send.

    After a completed turn, a run that is not stopping continues with any waiting steers, or with
    the service message that it was being seeded for.
    """
    run = _driven(d)
    _drop_redacted_steers(d)
    if run.seeding and outcome == "completed" and not run.stopping:
        if run.request in d.contents:
            _close_interactions(d, run, failed=False)
            d.emit(r.TurnEnded(stop_reason=stop_reason))
            _say_request(d, run.request)
            return
        outcome, stop_reason = "cancelled", "redacted"
    if outcome == "completed" and d.live.steers and not run.stopping:
        _close_interactions(d, run, failed=False)
        d.emit(r.TurnEnded(stop_reason=stop_reason))
        _deliver_steers(d)
        return
    if run.stopping:
        outcome = "cancelled" if run.stopping in _ASKED_FOR else "failed"
        stop_reason, retryable = run.stopping, False
    for steer_id in [id_ for id_, waiting in d.live.steers.items() if waiting.bound]:
        d.emit(r.SteerClosed(steer_id=steer_id, outcome="dropped"))
    _close_interactions(d, run, failed=outcome == "failed")
    retryable = retryable and outcome == "failed" and not run.seeding
    d.end_run(outcome, stop_reason, error=error, retryable=retryable)
    carry_on(d)


def restored(d: EventBatch) -> None:
    """After a restore, fails the run and drops pending work, which may already have been done."""
    d.drop_what_waits()
    d.drop_requests("restored")
    if d.live.run:
        said = "The log was restored from a backup. This run may have gone further since."
        finish_turn(d, "failed", "restored", error=said, retryable=True)


def carry_on(d: EventBatch) -> None:
    """If the session has no run, queues one to deliver any undelivered verdicts and steers.

    If there are none, it queues a run for the next waiting service message.
    """
    answered = {id_: it for id_, it in d.live.interactions.items() if it.answer}
    if d.session.run_id:
        return
    if not (answered or d.live.steers):
        _take_request(d)
        return
    grants = [
        it.opened.subject
        for it in answered.values()
        if it.answer and it.answer.verdict == "allow_once" and it.opened.kind != "question"
    ]
    _queue(d, "verdict" if answered else "steer", d.live.choices, grants=grants)
    for id_, asked in answered.items():
        sources = [d.ref(asked.version), d.ref(asked.answer_version)]
        d.say(_told(d, asked), injected=True, derived_from=sources)
        d.emit(r.InteractionClosed(interaction_id=id_, delivered=True))
    _deliver_steers(d)


def _take_request(d: EventBatch) -> None:
    if not d.live.requests:
        return
    version, seconds = next(iter(d.live.requests.items()))
    choices = d.live.choices.under(Choices(limits=RunLimits(approval_seconds=seconds)))
    seeding = bool(d.live.briefing and d.live.briefing.passage and not d.live.last_run_id)
    d.drop_what_waits()
    _queue(d, "request", choices, request=version, seeding=seeding)
    if seeding:
        d.say(_SEED, injected=True)
    else:
        _say_request(d, version)


def _say_request(d: EventBatch, version: int) -> None:
    if not isinstance(request := d.contents[version], e.TextContent):
        raise TypeError(f"Version {version} is not a request.")
    d.say(request.text, untrusted=True, derived_from=[d.ref(version)])


def _queue(d: EventBatch, cause: r.Cause, choices: Choices, **rest: object) -> None:
    fields = {"run_id": f"run-{d.minted_id()}", "cause": cause, "queued_at": d.now}
    d.emit(r.RunQueued.model_validate({**fields, "choices": choices, **rest}))


def _stop(d: EventBatch, run: Run, reason: str) -> None:
    deadline = run.stop_by or d.now + timedelta(seconds=limits.STOP_SECONDS.value)
    d.emit(r.StopRequested(run_id=run.id, reason=reason, deadline=deadline))
    if not run.claim:
        finish_turn(d, "cancelled", reason)


def _is_due(d: EventBatch) -> bool:
    return bool((deadline := d.live.deadline) and d.now >= deadline)


def _close_interactions(d: EventBatch, run: Run, *, failed: bool) -> None:
    """Closes the run's interactions.

    If the run failed, an interaction stays open if it is unanswered or a person answered it.
    """
    for id_, asked in d.live.interactions.items():
        outlives = failed or asked.run_id != run.id
        if not outlives or (asked.answer and asked.answer.by != "person"):
            d.emit(r.InteractionClosed(interaction_id=id_))


def _drop_redacted_steers(d: EventBatch) -> None:
    for steer_id, waiting in d.live.steers.items():
        if waiting.version not in d.contents:
            d.emit(r.SteerClosed(steer_id=steer_id, outcome="dropped"))


def _deliver_steers(d: EventBatch) -> None:
    for steer_id, waiting in d.live.steers.items():
        if isinstance(said := d.contents.get(waiting.version), e.MessageContent):
            d.emit(r.SteerClosed(steer_id=steer_id, outcome="delivered"))
            d.say(said, derived_from=[d.ref(waiting.version)])


def _told(d: EventBatch, asked: Interaction) -> str:
    shown, answer = d.contents.get(asked.version), d.contents.get(asked.answer_version)
    parts = shown.parts if isinstance(shown, e.MessageContent) else []
    lines = [part.text for part in parts if isinstance(part, TextPart)]
    lines += [f"{it.name} {it.arguments}" for it in parts if isinstance(it, ToolCallPart)]
    question, most = "\n".join(lines), limits.RESULT_CHARS.value
    if len(question) > most:
        question = f"{question[:most]}\n[The rest is left out.]"
    if asked.answer and asked.answer.verdict == "deny":
        what = "They have now refused. Go on without it."
    elif isinstance(answer, e.TextContent):
        what = f"They have now answered: {answer.text}"
    else:
        what = "They have now approved. It was not carried out, so do it now, and go on."
    return _VERDICT.format(what=what, asked=fenced("what you asked", question))


def _idle(d: EventBatch) -> None:
    if d.session.run_id:
        raise errors.RunActive(run_id=d.session.run_id)


def _driven(d: EventBatch) -> Run:
    if d.live.run is None:
        if d.session.run_id:
            raise errors.Unsupported(
                "Minutebook only records this run; control it in the program that started it."
            )
        raise errors.NoActiveRun
    return d.live.run
