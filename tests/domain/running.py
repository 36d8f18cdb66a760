"""A session that a runner drives, taken step by step through the rules, with no store."""

from contextlib import contextmanager
from datetime import timedelta

from minutebook.domain.counting.counts import Counts, Reported
from minutebook.domain.messages import TextPart
from minutebook.domain.runs import interactions
from minutebook.domain.runs import rules as runs
from minutebook.domain.runs.choices import Choices
from minutebook.domain.runs.commands import Answer
from minutebook.domain.session import append_rules
from minutebook.domain.session import events as e
from minutebook.domain.session.commands import Append
from minutebook.domain.session.event_batch import EventBatch
from minutebook.domain.session.state import Session
from tests.api.calls import refused
from tests.domain.rules import CREATED, NAMING, START, event


def said(text):
    return e.MessageContent(parts=[TextPart(text=text)])


def call(call_id, name="shell", arguments="ls"):
    part = {"type": "tool_call", "call_id": call_id, "name": name, "arguments": arguments}
    return {"type": "message", "role": "assistant", "parts": [part]}


def result(call_id, *, failed=False, role="tool"):
    part = {"type": "tool_result", "call_id": call_id, "failed": failed}
    return {"type": "message", "role": role, "parts": [part]}


def ask(id_="q", name="shell", arguments="ls", **fields):
    parts = call(f"for-{id_}", name, arguments)["parts"]
    return {"type": "ask", "id": id_, "parts": parts, **fields}


def deliver(id_="q"):
    return {"type": "ask_end", "id": id_, "delivered": True}


def queued(created=CREATED, **choices):
    return Story(created).prompt("Tidy up", **choices)


def running(created=CREATED, **choices):
    return queued(created, **choices).start()


class Story:
    """Each step decides one command and folds its events. `changes` are the last step's."""

    def __init__(self, created=CREATED):
        self.session, self.now = None, START
        self.events, self.contents, self.claimed, self.changes = [], {}, set(), []
        self._record(created)

    @property
    def live(self):
        return self.session.live

    def when(self, rule, *arguments, **options):
        deciding = EventBatch(self.session, self.now, self.contents)
        rule(deciding, *arguments, **options)
        self.decided = deciding.session
        return self.commit(deciding.changes)

    def then(self, *types):
        assert [it.facts.type.removeprefix("session.") for it in self.changes] == list(types)
        return self

    @contextmanager
    def refused(self, code):
        with refused(code):
            yield self

    def last(self, model):
        return next(it.facts for it in reversed(self.events) if isinstance(it.facts, model))

    def ending(self):
        ended = self.last(e.RunEnded)
        return ended.outcome, ended.stop_reason

    def heard(self):
        """The texts that the agent is to answer."""
        return [self.contents[version].parts[0].text for version in self.live.run.prompt]

    def choices(self, **given):
        return self.live.choices.under(Choices(**{"harness": "echo", **given}))

    # People

    def prompt(self, text, **choices):
        return self.when(runs.prompt, said(text), self.choices(**choices))

    def steer(self, text, *, bound=False):
        return self.when(runs.steer, said(text), bound=bound)

    def configure(self, **choices):
        return self.when(runs.configure, self.choices(**choices))

    def retry(self, run_id=None):
        return self.when(runs.check_retryable, run_id).when(runs.retry, self.choices())

    def answer(self, verdict, id_="q", **fields):
        given = Answer(session_id="s", interaction_id=id_, verdict=verdict, **fields)
        known = self.claimed.intersection(interactions.remembering(self.session, id_))
        return self.when(interactions.answer, given, is_remembered=bool(known))

    def redact(self, version):
        del self.contents[version]
        return self.when(EventBatch.emit, e.ContentRedacted(erasure="x", versions=[version]))

    # Runners

    def claim(self, place=None):
        return self.when(runs.claim, "rita", "runner-1", 30, place)

    def start(self, context="handover"):
        return self.claim().append({"type": "run_start", "context": context})

    def append(self, *entries, approve_plans=False):
        evidence = append_rules.AppendLookups(
            set(self.claimed), counts=Counts(), now=self.now, approve_plans=approve_plans
        )
        for it in self.events:
            if isinstance(it.facts, e.UsageRecorded | e.UsageCorrected):
                evidence.counts.reported["s", it.facts.response] = Reported(it.facts.usage)
        command = Append(session_id="s", entries=entries)
        self.decided = None
        return self.commit(
            append_rules.record(self.session, command.entries, NAMING, evidence).changes
        )

    def finish(self, outcome="completed"):
        return self.when(runs.finish_turn, outcome, None)

    def lose_lease(self):
        return self.when(runs.finish_turn, "failed", "lease_lost", retryable=True)

    # Time

    def after(self, seconds):
        self.now += timedelta(seconds=seconds)
        return self.when(lambda d: (interactions.expire(d), runs.meet_deadline(d)))

    def commit(self, changes):
        self.changes = changes
        for change in changes:
            assert self.claimed.isdisjoint(change.claims), "the store would refuse this"
            self.claimed.update(change.claims)
            self._record(change.facts, run_id=change.run_id)
            if change.content:
                self.contents[self.session.version] = change.content
        return self

    def _record(self, facts, **header):
        self.events.append(event("s", len(self.events) + 1, facts, **header))
        self.session = Session.fold(self.session, self.events[-1])
