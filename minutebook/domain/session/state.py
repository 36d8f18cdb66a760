"""A session's state, folded from headers and facts. It refers to text by event version."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import Field

from minutebook.domain import errors, limits
from minutebook.domain.aggregate import Aggregate
from minutebook.domain.events import Event, Facts
from minutebook.domain.messages import Usage
from minutebook.domain.runs import events as r
from minutebook.domain.runs.state import RunState, evolve_live
from minutebook.domain.scores.events import ScoreAdded, ScoreWithdrawn
from minutebook.domain.session import events as e
from minutebook.domain.session import reparse
from minutebook.domain.session.views import EARLY_RESULT_MESSAGES
from minutebook.domain.values import Model

State = Literal["idle", "queued", "running", "awaiting", "completed", "failed", "cancelled"]
Fields = dict[str, Any]


class OpenOutput(Model):
    started: int
    size: int
    spoken: bool
    redacted: bool = False


_NEVER_RUN = RunState()


class Session(Aggregate):
    begins_with = e.SessionCreated
    missing = errors.SessionNotFound
    erased = errors.SessionErased
    shape = "session/15"

    origin: e.SessionCreated
    updated_at: datetime

    state: State = "idle"
    run_id: str | None = None
    run_is_inherited: bool = False
    stop_reason: str | None = None
    provider: str | None = None
    reasoning_effort: str | None = None
    model: str | None = None
    model_version: int = 1
    replies_name_model: bool = False
    """Whether the latest reply named its model. Usage may then name another, such as an advisor."""

    title_source: e.TitleSource | None = None
    title: e.EventRef | None = None
    labels_version: int = 1
    meta_version: int = 1
    project_version: int = 1
    plan_version: int | None = None
    reparsed_version: int | None = None
    first_prompt: int | None = None
    first_spoken: int | None = None
    last_spoken: int | None = None

    tip: str | None = None
    is_linear: bool = True
    """Whether the transcript is exactly the stream's `MessageAppended` events, in their order."""
    # A plain default would be deep-copied, which is slow.
    outputs: dict[str, OpenOutput] = Field(default_factory=dict)
    open_calls: dict[str, str | None] = Field(default_factory=dict)
    early_results: dict[str, int] = Field(default_factory=dict)
    """Recent imported results that had no open call, each with the `message_count` before it."""
    sources: dict[str, e.SourceRange] = Field(default_factory=dict)

    message_count: int = 0
    tool_call_count: int = 0
    tool_result_count: int = 0
    usage: Usage = Usage()
    latest_response: str | None = None
    """The digest of the latest live response, which is the likeliest to be reported again."""
    live: RunState = Field(default_factory=lambda: _NEVER_RUN)

    successor_id: str | None = None
    copied_from: str | None = None
    """The first of the owner's sessions that this one was found to share messages with."""
    copy_of: str | None = None
    """The source of the sessions that share messages with this one. It may be this one."""
    archived: bool = False
    has_redactions: bool = False
    has_telemetry: bool = False
    telemetry_from: int | None = None
    """If the session's last messages all came from telemetry, the version of the first of those."""
    adopted_version: int | None = None
    kept: bool = False
    """Whether the session is deleted for its owner only."""
    latest_scores: tuple[int, int] | None = None
    """The first and last version of the latest unbroken series of scores and their withdrawals."""

    @property
    def version_before_scores(self) -> int:
        """The version of the last event that neither gives nor withdraws a score."""
        first, last = self.latest_scores or (0, 0)
        return first - 1 if last == self.version else self.version

    def check_version(self, expected: int | None) -> None:
        """A writer that has missed only scores is not stale, since they change nothing it knows."""
        if expected is not None and not self.version_before_scores <= expected <= self.version:
            super().check_version(expected)

    @property
    def collected(self) -> bool:
        return self.origin.collected or self.adopted_version is not None

    @property
    def fork_depth(self) -> int:
        return self.origin.fork.depth if self.origin.fork else 0

    @property
    def parent(self) -> tuple[str | None, e.Relation | None]:
        """The parent's id, if it is known, and how this session relates to it."""
        source = self.copy_of or self.copied_from
        if source not in (None, self.id) and not self.origin.relation:
            return source, "copy"
        return self.origin.parent_id, self.origin.relation

    @property
    def forked_from(self) -> e.EventRef | None:
        if self.origin.fork is None or self.origin.parent_id is None:
            return None
        return e.EventRef(stream_id=self.origin.parent_id, version=self.origin.fork.version)

    @classmethod
    def begun(cls, event: Event) -> Self:
        created = event.facts_as(e.SessionCreated)
        title: Fields = {}
        if created.titled:
            title = {
                "title_source": "user",
                "title": e.EventRef(stream_id=event.stream_id, version=1),
            }
        elif created.fork and created.fork.title:
            title = {"title_source": "parent", "title": created.fork.title}
        live = dict(created.checkout) if created.checkout else {}
        return cls(
            live=RunState(choices=created.choices, **live) if created.choices else _NEVER_RUN,
            id=event.stream_id,
            tenant=event.tenant,
            owner=event.owner,
            origin=created,
            position=event.position,
            created_at=event.happened_at,
            updated_at=event.happened_at,
            provider=created.provider,
            model=created.model,
            reasoning_effort=created.reasoning_effort,
            tip=created.fork.tip if created.fork else None,
            is_linear=not created.fork,
            **title,
        )

    def after(self, event: Event) -> Self:
        return self.evolved(event.facts, event)

    def evolved(self, facts: Facts, recorded: Event | None = None) -> Self:
        """Like `after`, but it also accepts a new event, which has no header until it is stored."""
        version = self.version + 1
        apply = _APPLY.get(type(facts))
        fields = apply(self, facts, version) if apply else {}
        fields["version"] = version
        if self.is_linear and _bends_history(facts):
            fields["is_linear"] = False
        live = evolve_live(self.live, facts, version, self.run_id, self.usage)
        if live is not self.live:
            fields["live"] = live
            if run_id := fields.get("run_id", self.run_id):
                asking = any(it.run_id == run_id for it in live.waiting.values())
                queued = live.run and not live.run.claim
                fields["state"] = "queued" if queued else "awaiting" if asking else "running"
        if recorded:
            fields["position"] = recorded.position
            if type(facts) not in _NOT_ACTIVITY:
                fields["updated_at"] = max(self.updated_at, recorded.happened_at)
        return self.changed(fields)

    def recorded(self, events: Sequence[Event]) -> Self:
        """Updates the position and time, once events that `evolved` applied have been stored."""
        times = [it.happened_at for it in events if type(it.facts) not in _NOT_ACTIVITY]
        updated_at = max([self.updated_at, *times])
        return self.changed({"position": events[-1].position, "updated_at": updated_at})


def _bends_history(facts: Facts) -> bool:
    if type(facts) is e.MessageAppended:
        return facts.visibility == "context"
    return isinstance(
        facts, e.MessageFacts | e.Rewound | e.MessagesSuperseded | reparse.SessionReparsed
    )


def _titled(session: Session, source: e.TitleSource, version: int | None) -> Fields:
    if version is None:
        return {"title_source": None, "title": None}
    return {"title_source": source, "title": e.EventRef(stream_id=session.id, version=version)}


def _updated(session: Session, facts: e.SessionUpdated, version: int) -> Fields:
    fields: Fields = {}
    if facts.title:
        at = session.first_prompt if facts.title == "prompt" else version
        fields |= _titled(session, facts.title, at)
    if facts.archived is not None:
        fields["archived"] = facts.archived
    if facts.labels is not None:
        fields["labels_version"] = version
    if facts.copy_of:
        fields["copy_of"] = facts.copy_of
    if facts.meta:
        fields["meta_version"] = version
    if facts.project:
        fields["origin"] = session.origin.changed({"project": facts.project})
        fields["project_version"] = version
    return fields


def _new_tip(session: Session, facts: e.MessageFacts, _version: int = 0) -> Fields:
    count = session.message_count + facts.counts
    return {"tip": facts.message_id, "message_count": count, "telemetry_from": None}


def _model(session: Session, model: str | None, version: int) -> Fields:
    return {"model": model, "model_version": version} if model not in (None, session.model) else {}


def _spoken(session: Session, version: int) -> Fields:
    return {"first_spoken": session.first_spoken or version, "last_spoken": version}


def _message(session: Session, facts: e.MessageAppended, version: int) -> Fields:
    is_own = facts.is_own
    fields: Fields = {"tip": facts.message_id, "message_count": session.message_count + is_own}
    if facts.is_telemetry:
        fields |= {"has_telemetry": True, "telemetry_from": session.telemetry_from or version}
    elif session.telemetry_from:
        fields["telemetry_from"] = None
    if not is_own:
        if not facts.copy_of:
            return fields
        if facts.links_session:
            fields["copied_from"] = facts.copy_of
    if facts.model:
        fields |= _model(session, facts.model, version)
    if facts.role == "assistant":
        fields["replies_name_model"] = bool(facts.model)
    if facts.stop_reason:
        fields["stop_reason"] = facts.stop_reason
    if facts.spoken:
        fields |= _spoken(session, version)
        if session.first_prompt is None and facts.role == "user":
            fields["first_prompt"] = version
            if session.title is None:
                fields |= _titled(session, "prompt", version)
    if facts.calls or facts.results:
        fields |= _open_calls(session, facts)
        if is_own:
            new_calls = sum(not call.inherited for call in facts.calls)
            fields["tool_call_count"] = session.tool_call_count + new_calls
            fields["tool_result_count"] = session.tool_result_count + len(facts.results)
    return fields


def _open_calls(session: Session, facts: e.MessageAppended) -> Fields:
    since = session.message_count - EARLY_RESULT_MESSAGES
    early = {id_: count for id_, count in session.early_results.items() if count >= since}
    calls = dict(session.open_calls)
    for call in facts.calls:
        if early.pop(call.id, None) is None:
            calls[call.id] = call.tool
    for result in facts.results:
        if result.id in calls:
            del calls[result.id]
        elif facts.source and len(early) < limits.OPEN_CALLS.value:
            early[result.id] = session.message_count
    for oldest in list(calls)[: -limits.OPEN_CALLS.value]:
        del calls[oldest]
    return {"open_calls": calls, "early_results": early}


def _message_corrected(session: Session, facts: e.MessageCorrected, version: int) -> Fields:
    """Counts only the calls and results that the correction adds."""
    kept = {call.id for call in facts.calls}
    still_open = {
        id_: tool
        for id_, tool in session.open_calls.items()
        if id_ in kept or id_ not in facts.former_calls
    }
    added = {
        "calls": [call for call in facts.calls if call.id not in facts.former_calls],
        "spoken": facts.spoken and (facts.moved or session.tip == facts.message_id),
    }
    fields = {"open_calls": still_open} | _message(
        session.changed({"open_calls": still_open}), facts.changed(added), version
    )
    new_results = max(len(facts.results) - facts.former_results, 0) * facts.is_own
    fields["tool_result_count"] = session.tool_result_count + new_results
    fields["message_count"] = session.message_count
    fields["tip"] = facts.message_id if facts.moved else session.tip
    for name in ("first_prompt", "first_spoken", "last_spoken"):
        if getattr(session, name) == facts.previous_version:
            fields[name] = version
    if session.title_source == "prompt" and session.first_prompt == facts.previous_version:
        fields |= _titled(session, "prompt", version)
    return fields


def _chunk(session: Session, facts: e.OutputStarted | e.OutputContinued, version: int) -> Fields:
    fields: Fields = {}
    if isinstance(facts, e.OutputStarted):
        fields = _new_tip(session, facts) | _model(session, facts.model, version)
    so_far = session.outputs.get(
        facts.message_id, OpenOutput(started=version, size=0, spoken=False)
    )
    speaks = facts.size > 0 and not facts.reasoning
    if speaks and not so_far.spoken:
        fields |= _spoken(session, version)
    output = so_far.changed({"size": so_far.size + facts.size, "spoken": so_far.spoken or speaks})
    return fields | {"outputs": session.outputs | {facts.message_id: output}}


def _output_closed(session: Session, facts: e.OutputClosed, _version: int) -> Fields:
    outputs = {id_: output for id_, output in session.outputs.items() if id_ != facts.message_id}
    return {"outputs": outputs, "stop_reason": facts.stop_reason or session.stop_reason}


def _redacted(session: Session, facts: e.ContentRedacted, _version: int) -> Fields:
    if facts.replaced:
        return {}
    gone = {
        id_: output.changed({"redacted": True})
        for id_, output in session.outputs.items()
        if output.started in facts.versions
    }
    return {"outputs": session.outputs | gone, "has_redactions": True}


def _superseded(session: Session, facts: e.MessagesSuperseded, _version: int) -> Fields:
    fields: Fields = {
        "message_count": session.message_count - facts.messages,
        "tool_result_count": session.tool_result_count - facts.results,
    }
    for name in ("telemetry_from", "first_prompt", "first_spoken", "last_spoken"):
        if (getattr(session, name) or 0) >= facts.first:
            fields[name] = None
    if "first_prompt" in fields and session.title_source == "prompt":
        fields |= _titled(session, "prompt", None)
    return fields


def _usage(session: Session, facts: e.UsageRecorded, version: int) -> Fields:
    if facts.inherited and not facts.counted_elsewhere:
        return {}
    is_named = facts.source and facts.message_id and session.replies_name_model
    model = None if is_named else facts.model
    fields = {"usage": session.usage.plus(facts.usage), **_model(session, model, version)}
    if not facts.source:
        fields["latest_response"] = facts.response
    return fields | {"has_telemetry": True} if facts.is_telemetry else fields


def _usage_corrected(session: Session, facts: e.UsageCorrected, _version: int) -> Fields:
    return {"usage": session.usage.plus(facts.previous, sign=-1).plus(facts.usage)}


def _run_started(session: Session, facts: e.RunStarted, version: int) -> Fields:
    if facts.late:
        return {}
    return {
        "state": "running",
        "run_id": facts.run_id,
        "run_is_inherited": facts.inherited,
        "stop_reason": None,
        "provider": facts.provider or session.provider,
        "reasoning_effort": facts.reasoning_effort or session.reasoning_effort,
        **_model(session, facts.model, version),
    }


def _run_ended(session: Session, facts: e.RunEnded, _version: int) -> Fields:
    if facts.late:
        return {}
    stop_reason = facts.stop_reason or session.stop_reason
    ended = {"run_id": None, "run_is_inherited": False}
    return {"state": facts.outcome, "stop_reason": stop_reason, **ended}


def _source_advanced(session: Session, facts: e.SourceAdvanced, _version: int) -> Fields:
    return {} if facts.side_file else {"sources": session.sources | {facts.source.id: facts.source}}


def _reparsed(session: Session, facts: reparse.SessionReparsed, version: int) -> Fields:
    fields = {**vars(facts.summary), "reparsed_version": version}
    fields |= {"model": facts.model, "model_version": version}
    if facts.project:
        fields["origin"] = session.origin.changed({"project": facts.project})
        fields["project_version"] = version
    return fields


def _scored(session: Session, _facts: Facts, version: int) -> Fields:
    return {"latest_scores": (session.version_before_scores + 1, version)}


_APPLY: dict[type[Facts], Callable[[Session, Any, int], Fields]] = {
    e.SessionUpdated: _updated,
    e.MessageAppended: _message,
    e.MessageCorrected: _message_corrected,
    e.OutputStarted: _chunk,
    e.OutputContinued: _chunk,
    e.OutputClosed: _output_closed,
    e.Compacted: _new_tip,
    e.Rewound: lambda _session, facts, _version: {"tip": facts.to},
    e.MessagesSuperseded: _superseded,
    e.UsageRecorded: _usage,
    e.UsageCorrected: _usage_corrected,
    e.PlanUpdated: lambda _session, _facts, version: {"plan_version": version},
    r.RunQueued: lambda _session, facts, _version: {"run_id": facts.run_id, "stop_reason": None},
    e.RunStarted: _run_started,
    e.RunEnded: _run_ended,
    e.SourceAdvanced: _source_advanced,
    e.SessionCleared: lambda _session, facts, _version: {"successor_id": facts.successor_id},
    e.SessionCollected: lambda _session, _facts, version: {"adopted_version": version},
    e.SessionDeleted: lambda _session, facts, _version: {"deleted": True, "kept": facts.kept},
    e.ContentRedacted: _redacted,
    reparse.SessionReparsed: _reparsed,
    ScoreAdded: _scored,
    ScoreWithdrawn: _scored,
    e.KeyDestroyed: lambda *_: {"key_destroyed": True},
}

# These events leave `updated_at` alone, so they do not move a session to the top of the list.
_NOT_ACTIVITY = frozenset(
    {e.SessionUpdated, e.SourceAdvanced, e.SessionCleared, e.KeyDestroyed, e.ContentRedacted}
    | {e.MessagesSuperseded, e.ContentReplaced, ScoreAdded, ScoreWithdrawn}
    | {r.SessionConfigured, r.SessionClosed, e.SessionDeleted, e.SessionCollected}
    | {reparse.SessionReparsed, reparse.CountsCorrected}
)
