"""Sorts observations into conversations, and joins each conversation's into steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from minutebook.api.options import NewSession
from minutebook.domain import limits
from minutebook.domain.values import from_micros
from minutebook.formats import base as f
from minutebook.formats.otlp import claude_code, codex, gemini_cli, traces
from minutebook.formats.otlp import steps as s
from minutebook.formats.otlp.observations import GENERIC, Observation
from minutebook.formats.otlp.steps import Step
from minutebook.formats.otlp.traces import Trace

_STEPS: dict[str, Callable[[Sequence[Observation], int], Iterable[Step]]] = {
    claude_code.HARNESS: claude_code.steps_of,
    codex.HARNESS: codex.steps_of,
    gemini_cli.HARNESS: gemini_cli.steps_of,
}


@dataclass(slots=True)
class Conversation:
    session: NewSession
    is_named: bool
    """False if no record names the conversation, so that its key is that of its trace."""
    observations: list[Observation] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    trace_keys: list[str] = field(default_factory=list)
    """For each trace whose root names the conversation, its key if it was recorded before that."""

    @property
    def key(self) -> str:
        return self.session.get("key") or ""

    @property
    def only_embeds(self) -> bool:
        """Whether it has embeddings and no agent, as the trace of an indexing job does."""
        work = [it for it in self.observations if it.kind != "other"]
        return bool(work) and all(it.is_aside and it.harness == GENERIC for it in work)

    def as_embeddings(self) -> "Conversation":
        """The same usage, for the session that counts a service's embeddings of one day."""
        service = self.session.get("project") or ""
        day = from_micros(min(it.start for it in self.observations)).date()
        session: NewSession = {
            **self.session,
            "key": f"{GENERIC}-embeddings:{day}:{f.digest(service)}",
            "kind": "state",
            "harness_session_id": "",
        }
        # `create_session` takes a title too, but as an argument beside these options.
        session["title"] = f"Embeddings on {day}"  # type: ignore[typeddict-unknown-key]
        requests: list[Step] = [it for it in self.steps if isinstance(it, s.Request)]
        return Conversation(session, True, self.observations, requests)


def conversations(observations: Iterable[Observation], now: int) -> list[Conversation]:
    """Parents come before their subagents. An observation that must wait gets a `due` time."""
    groups: dict[str, list[Observation]] = defaultdict(list)
    for seen in observations:
        groups[seen.group].append(seen)
    found: dict[str, Conversation] = {}
    for group in sorted(groups.values(), key=lambda it: min(seen.start for seen in it)):
        read = _of_trace if group[0].group == group[0].trace else _of_coding_agent
        for part in read(group, now):
            whole = found.setdefault(part.key, Conversation(part.session, part.is_named))
            whole.observations += part.observations
            whole.steps += part.steps
            whole.trace_keys += part.trace_keys
    for conversation in found.values():
        conversation.steps = s.ready(conversation.steps, now)
    return list(found.values())


def unassembled(group: Iterable[Observation]) -> list[Conversation]:
    """For a group that cannot be joined into steps: conversations that only keep its records."""
    by_key: dict[str, list[Observation]] = defaultdict(list)
    group = list(group)
    keys = {seen.session_key for seen in group} - {""}
    for seen in group:
        seen.due, seen.kept = 0, seen.as_json()
        usual = min(keys) if len(keys) == 1 else f"{GENERIC}:trace:{seen.trace}"
        by_key[seen.session_key or usual].append(seen)
    return [
        Conversation(_session(key, key.rpartition(":")[2], own), True, own)
        for key, own in by_key.items()
    ]


def _of_coding_agent(group: list[Observation], now: int) -> Iterator[Conversation]:
    by_agent: dict[str, list[Observation]] = {"": []}
    for seen in group:
        by_agent.setdefault(seen.agent, []).append(seen)
    first = group[0]
    for agent, own in by_agent.items():
        session = _session(first.session_key, agent or first.conversation, own or group)
        if agent:
            session["key"] = f"{first.session_key}:agent:{agent}"
            session["parent_key"] = first.session_key
        yield Conversation(session, True, own, list(_STEPS[first.harness](own, now)))


def _of_trace(group: list[Observation], now: int) -> Iterator[Conversation]:
    trace = Trace(group)
    by_name: dict[str, list[Observation]] = defaultdict(list)
    for seen in (it for it in group if it.kind != "context"):
        by_name[trace.conversation_of(seen)].append(seen)
    if unnamed := by_name.pop("", None):
        for seen in _no_longer_waiting(trace, unnamed, now):
            by_name[trace.nearest_conversation(seen)].append(seen)
    trace_key = f"{GENERIC}:trace:{group[0].trace}"
    is_named_by_root = bool(trace.root and trace.root.conversation and len(by_name) == 1)
    for name, own in by_name.items():
        key = f"{GENERIC}:{name}" if name else trace_key
        session = _session(key, name or group[0].trace, own) | {"harness": GENERIC}
        # A coding agent's record that names no session has none of the usual links either.
        mapped = [it for it in own if it.harness == GENERIC]
        steps = traces.steps_of(trace, mapped, now) if mapped else []
        yield Conversation(session, bool(name), own, steps, [trace_key] * is_named_by_root)


def _no_longer_waiting(trace: Trace, unnamed: list[Observation], now: int) -> list[Observation]:
    """An ancestor that is still running may name the conversation, so these wait for the root."""
    if trace.root and not trace.root.parent:
        return unnamed
    wait = limits.OTLP_BATCH_SECONDS if trace.root else limits.OTLP_WAIT_SECONDS
    until = min(
        max(it.arrived for it in trace.observations) + wait.value * s.SECOND,
        min(it.arrived for it in unnamed) + limits.OTLP_TURN_SECONDS.value * s.SECOND,
    )
    s.hold(trace.observations, until, now)
    return unnamed if until <= now else []


def _session(key: str, own_id: str, observations: Sequence[Observation]) -> NewSession:
    first = min(observations, key=lambda it: it.start)
    session: NewSession = {
        "key": key,
        "harness": first.harness,
        "harness_session_id": own_id,
        "occurred_at": from_micros(first.start),
    }
    requests = (it for it in observations if it.kind == "request")
    if provider := next(filter(None, (f.identifier(it.provider) for it in requests)), None):
        session["provider"] = provider
    if service := next(filter(None, (it.service for it in observations)), None):
        session["project"] = service
    return session
