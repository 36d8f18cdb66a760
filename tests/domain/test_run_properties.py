"""Random commands, in any order, against the invariants of runs. A test's id is its seed."""

from collections import Counter
from contextlib import suppress
from copy import copy
from random import Random

import pytest

from minutebook.domain.errors import MinutebookError
from minutebook.domain.runs import events as r
from minutebook.domain.runs import pending_claims
from minutebook.domain.runs import rules as runs
from minutebook.domain.session import events as e
from minutebook.domain.session import lifecycle
from minutebook.domain.session.event_batch import EventBatch, abandon
from minutebook.domain.session.state import Session
from tests.domain.running import Story, ask, call, deliver, result

STEPS = 150
VERDICTS = ["deny", "allow_once", "allow_once", "allow_always"]


def step(story, random, handed):
    """One command, which may well be refused. `handed` counts the verdicts that agents got."""
    pick, live, fresh = random.choice, story.live, f"q{story.session.version}"
    asked = pick([*live.interactions, *live.interactions, *handed, "unknown"])
    bounds = {"approval_seconds": 40, "seconds": 200, "tool_calls": 3, "failures": 2}

    def hand_over():
        story.append(deliver(asked))
        handed[asked] += 1

    people = [
        lambda: story.prompt("Go", limits=bounds, mode=pick(["default", "plan"])),
        lambda: story.steer("Also", bound=bool(live.run) and random.random() < 0.4),
        lambda: story.answer(pick(VERDICTS), asked, answer="Yes"),
        lambda: story.answer(pick(VERDICTS), asked, answer="Yes"),
        story.retry,
        story.claim,
        lambda: story.after(pick([1, 1, 30, 70])),
    ]
    rare = [
        lambda: story.when(runs.retract, pick([*live.steers, "unknown"])),
        lambda: story.when(runs.cancel),
        lambda: story.when(runs.close),
        lambda: story.when(runs.compact, story.choices()),
        lambda: story.configure(workspace=pick(["", "shop"])),
        lambda: story.when(EventBatch.say, "A result", injected=True, delivered=True),
        lambda: story.contents and story.redact(pick([*story.contents][-4:])),
        lambda: story.commit(abandon(story.session, "cleared")),
    ]
    kind = pick(["permission", "permission", "plan", "question"])
    runner = [
        *[lambda: story.append(ask(fresh, arguments=pick("abcdef"), kind=kind))] * 4,
        *[hand_over] * 3,
        lambda: story.append(ask(fresh, kind=kind), approve_plans=True),
        lambda: story.append({"type": "ask_end", "id": asked}),
        lambda: story.append(call(pick("xy"))),
        lambda: story.append(result(pick("xy"), failed=random.random() < 0.5)),
        lambda: story.finish(pick(["completed", "completed", "failed", "cancelled"])),
        story.lose_lease,
    ]
    if live.run and live.run.claim and not live.run.started and random.random() < 0.8:
        story.append({"type": "run_start", "context": pick(["native", "handover"])})
    else:
        pick([*people, pick(rare), *(runner if live.run and live.run.started else ())])()


def check_state(story):
    session, live = story.session, story.live
    assert session.run_id == (live.run and live.run.id)
    assert (session.state in ("queued", "running", "awaiting")) == bool(live.run)
    if not live.run:
        assert not live.steers
        assert not session.open_calls
        assert live.waiting == live.interactions
    scopes = {claim.scope.partition(":")[0] for claim in pending_claims.claims_for(session)}
    assert ("queue" in scopes) == (session.state == "queued")
    assert (pending_claims.LEASED in scopes) == (session.state in ("running", "awaiting"))
    assert ("inbox" in scopes) == bool(live.waiting)
    expiring = any(it.opened.expires_at for it in live.waiting.values())
    assert (pending_claims.DEADLINES in scopes) == (pending_claims.LEASED in scopes or expiring)
    if story.decided:
        assert story.decided == session


def check_actions(story):
    waiting = next(iter(story.live.waiting), "unknown")
    attempts = {
        "prompt": lambda it: it.prompt("Go"),
        "steer": lambda it: it.steer("Also"),
        "cancel": lambda it: it.when(runs.cancel),
        "retry": lambda it: it.retry(),
        "answer": lambda it: it.answer("deny", waiting),
    }
    offered = lifecycle.actions(story.session)
    for name, attempt in attempts.items():
        trial, code = copy(story), None
        trial.commit = lambda _changes, trial=trial: trial
        try:
            attempt(trial)
        except MinutebookError as error:
            code = error.code
        assert offered[name] == code, name


def check_history(story, handed):
    going, opened, steers, copies, verdicts = None, {}, {}, Counter(), Counter()
    for event in story.events:
        match facts := event.facts:
            case r.RunQueued():
                assert going is None
                going = facts.run_id
            case r.RunClaimed() | e.RunStarted() | r.StopRequested():
                assert facts.run_id == going
            case e.RunEnded():
                assert facts.run_id == going
                going = None
            case r.SteerQueued():
                steers[facts.steer_id] = event
            case r.SteerClosed():
                steer = steers.pop(facts.steer_id)
                if steer.facts.bound and facts.outcome == "delivered":
                    assert steer.run_id == going
            case r.InteractionOpened():
                opened[facts.interaction_id] = event.version
            case r.InteractionAnswered():
                verdicts[facts.interaction_id] += 1
            case e.MessageAppended():
                copies.update(source.version for source in facts.derived_from)
    assert steers.keys() == story.live.steers.keys()
    assert set(copies.values()) <= {1}, "a steer or a verdict became two messages"
    for id_, version in opened.items():
        assert handed[id_] + copies[version] <= verdicts[id_] <= 1


@pytest.mark.parametrize("seed", range(30))
def test_no_order_of_commands_breaks_an_invariant(seed):
    story, random, handed = Story(), Random(seed), Counter()
    story.configure()
    for _ in range(STEPS):
        story.decided = None
        with suppress(MinutebookError):
            step(story, random, handed)
        check_state(story)
        check_actions(story)
    check_history(story, handed)

    replayed, snapshot_at = None, random.randrange(1, len(story.events))
    for event in story.events:
        stored = type(event.facts).model_validate_json(event.facts.model_dump_json())
        replayed = Session.fold(replayed, event._replace(facts=stored))
        if event.version == snapshot_at:
            replayed = Session.model_validate_json(replayed.model_dump_json())
    assert replayed.model_dump() == story.session.model_dump()
    assert sum(isinstance(event.facts, e.RunEnded) for event in story.events) > 1
