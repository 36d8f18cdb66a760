"""Reads the Agent Trajectory Interchange Format (ATIF), which Harbor writes for each trial.

Each trajectory becomes a session. One that continues another starts with copies of earlier steps,
as a resumed Claude Code file does, and those are inherited.
"""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from minutebook.api.options import NewSession
from minutebook.domain import errors
from minutebook.formats import base as f
from minutebook.formats.documents import Conversation, Derived, DocumentFormat, Exported
from minutebook.formats.exported_session import hints_for, names_of_counted, usage_entry
from minutebook.formats.lines import Json
from minutebook.formats.prompts import user_message

_ROLES = {"system": "system", "user": "user", "agent": "assistant"}
_EMBEDDED = "subagent_trajectories"
_MARKS = ("injected", "untrusted")
_CACHE_WRITES = ("cache_creation_input_tokens", "cache_write_tokens", "cache_write_input_tokens")
_REASONING = ("reasoning_tokens", "reasoning_output_tokens")
# Terminus gives each summarising subagent a file of its own, and an id made from its parent's.
_SUMMARISER = re.compile(r"(.+)-summarization-[0-9]+-[a-z]+")


class Atif(DocumentFormat):
    harness = "atif"
    shares_keys = True
    record_paths = tuple(f"{_EMBEDDED}.*." * depth + "steps.*" for depth in range(4))

    @staticmethod
    def recognises(document: Json) -> bool:
        return f.text(document.get("schema_version")).startswith("ATIF-")

    @classmethod
    def split(cls, documents: list[Json]) -> dict[str, list[Json]]:
        trajectories = filter(cls.recognises, documents)
        return {f"trajectory-{number}": [it] for number, it in enumerate(trajectories, start=1)}

    @staticmethod
    def identity(record: Json) -> object:
        return None

    @staticmethod
    def is_same_session(stored: list[Json], documents: list[Json]) -> bool:
        """Two trials of one task can begin alike, but a copy differs in none of its steps."""
        # Steps are matched by id, because the stored file lacks any that were redacted.
        ours, theirs = (
            {str(step.get("step_id")): _said(step) for it in file[:1] for step in _steps(it)}
            for file in (stored, documents)
        )
        return all(ours[step_id] == theirs[step_id] for step_id in ours.keys() & theirs.keys())

    @staticmethod
    def trial_name(path: PurePath, documents: list[Json]) -> str:
        """Harbor writes `TRIAL/agent/trajectory.json`. Equal UUIDs or times would prove a copy."""
        has_uuid = any(f.UUID.search(f.name(it.get("session_id"))) for it in documents)
        is_dated = any(step.get("timestamp") for it in documents for step in _steps(it))
        if has_uuid or is_dated or not path.name.startswith("trajectory."):
            return ""
        return next((it.name for it in path.parents if it.name != "agent"), "")

    @classmethod
    def exported_from(cls, documents: list[Json]) -> Exported | None:
        origin = _exported(documents[0])
        session_id = f.identifier(origin.get("id"))
        return Exported(session_id, f.count(origin.get("version")) or 0) if session_id else None

    @classmethod
    def read(cls, path: PurePath, documents: list[Json]) -> Conversation:
        trajectory = next(filter(cls.recognises, documents), {})
        if not isinstance(trajectory.get("steps"), list):
            raise errors.InvalidArgument("The ATIF trajectory has no list of steps.")
        key, session_id = _key(trajectory, _said), f.name(trajectory.get("session_id"))
        session: NewSession = {**_described(trajectory), "key": key}
        if (summariser := _SUMMARISER.fullmatch(session_id)) and f.UUID.search(summariser[1]):
            session["parent_key"] = f"atif:{summariser[1]}"
        outline = _key(trajectory, _outline)
        fingerprint = "" if outline == key else key
        with f.usage_warnings() as warnings:
            entries = [*_Trajectory(trajectory, key, outline, None, fingerprint).entries()]
        own_steps = [it for it in _steps(trajectory) if not it.get("is_copied_context")]
        is_continuation = len(own_steps) < len(_steps(trajectory))
        if is_continuation and all(step.get("source") != "user" for step in own_steps):
            # A copied prompt does not become a title.
            title = f"Continuation of {session_id or 'a trajectory'}"
            entries.append(Derived(f.title(title, generated=True)))
        # `_problems` names the step, which the warnings do not.
        return Conversation(session, entries, [*_problems(trajectory)] or sorted({*warnings}))


class _Trajectory:
    """One trajectory's steps. `child` is its session if it is embedded in another trajectory."""

    def __init__(
        self, document: Json, key: str, outline: str, child: NewSession | None, fingerprint: str
    ) -> None:
        """`outline` is like `key` but covers no text, so ids that outlast an erasure can use it.

        If other trials can have the same outline, `fingerprint` tells this one from those.
        """
        self._fingerprint = fingerprint
        self._document = document
        self._key = key
        self._outline = outline
        self._child = child
        # A file's records are redacted by message id, so no two of its trajectories may share one.
        self._prefix = f"{f.digest(outline)[:8]}-" if child else ""
        self._model = f.name(f.fields(document.get("agent")).get("model_name"))
        self._spawning_calls: dict[str, str] = {}

    def entries(self) -> Iterator[Derived]:
        for number, step in enumerate(_steps(self._document), start=1):
            time = f.instant(step.get("timestamp"))
            for entry in self._step(step, f"{self._prefix}step-{number}"):
                entry.setdefault("source", {"counted_as": self._hints(step, entry)})
                yield Derived({"occurred_at": time} | entry, [step], self._child)
        if rest := _only_in_totals(self._document):
            totals = self._usage(rest, "totals", "", self._model) | {"covers": "session"}
            totals["source"] = {"counted_as": self._hints({}, totals)}
            yield Derived(totals, (), self._child)
        for number, embedded in enumerate(f.objects(self._document.get(_EMBEDDED)), start=1):
            name = f.name(embedded.get("trajectory_id"))
            key = f"atif:{f.digest([self._key, number])}"
            child: NewSession = {
                **_described(embedded),
                "key": key,
                "harness_session_id": _agents_id(embedded) or name,
                "spawn_call_id": self._spawning_calls.get(name, ""),
            }
            outline = f"{self._outline}/{number}"
            yield from _Trajectory(embedded, key, outline, child, self._fingerprint).entries()

    def _hints(self, step: Json, entry: Json) -> list[Json]:
        """Says how the entry's response, or each of its calls and failed results, is known."""
        if entry["type"] == "usage":
            return [{"fingerprint": self._fingerprint}]
        if exported := f.fields(step.get("extra")).get("minutebook_counted_as"):
            return hints_for(entry["parts"], exported)
        where = [self._outline, entry["id"], step.get("timestamp")]
        return [
            {"key": f.digest([*where, *named]), "fingerprint": self._fingerprint}
            for named in enumerate(names_of_counted(entry["parts"]))
        ]

    def _step(self, step: Json, id_: str) -> Iterator[Json]:
        role = _ROLES.get(f.text(step.get("source")), "system")
        calls = [
            f.call_part(it.get("tool_call_id"), it.get("function_name"), it.get("arguments"))
            for it in f.objects(step.get("tool_calls"))
        ]
        parts = [*_reasoning(step), *_content(step.get("message")), *calls]
        message = user_message(parts) if role == "user" else {"role": role, "parts": parts}
        model = f.name(step.get("model_name")) or self._model if role == "assistant" else ""
        common = {"type": "message", "inherited": step.get("is_copied_context") is True}
        marks = {it: True for it in _MARKS if f.fields(step.get("extra")).get(it) is True}
        yield message | common | marks | {"id": id_, "model": model}
        metrics = {} if common["inherited"] else f.fields(step.get("metrics"))
        if exported := f.objects(f.fields(metrics.get("extra")).get("minutebook_responses")):
            yield from (usage_entry(response, id_) for response in exported)
        elif usage := _usage_of(metrics):
            is_sum = (f.count(step.get("llm_call_count")) or 0) > 1
            yield self._usage(usage, id_, id_, model) | ({"covers": "requests"} if is_sum else {})
        results = f.objects(f.fields(step.get("observation")).get("results"))
        for number, result in enumerate(results, start=1):
            if observed := self._observed(result, calls, is_only=len(results) == 1):
                yield observed | common | {"id": f"{id_}-result-{number}"}

    def _observed(self, result: Json, calls: list[Json], *, is_only: bool) -> Json | None:
        call_id = f.name(result.get("source_call_id"))
        if not call_id and is_only and len(calls) == 1:
            call_id = calls[0]["call_id"]
        for ref in f.objects(result.get("subagent_trajectory_ref")):
            self._spawning_calls[f.name(ref.get("trajectory_id"))] = call_id
        parts = _content(result.get("content"))
        if not call_id:
            # It answers no call, so a model can only have been given it in the user's name.
            return user_message(parts, injected=True) if parts else None
        tool = next((call["name"] for call in calls if call["call_id"] == call_id), "")
        failed = f.fields(result.get("extra")).get("is_error") is True
        return {"role": "tool", "parts": f.result_parts(call_id, parts, failed=failed, tool=tool)}

    def _usage(self, usage: Json, name: str, message_id: str, model: str) -> Json:
        response_id = f"atif:{f.digest([self._outline, name])}"
        response = {"response_id": response_id, "message_id": message_id}
        return {"type": "usage", "usage": usage, "model": model, **response}


def _steps(trajectory: Json) -> list[Json]:
    return f.objects(trajectory.get("steps"))


def _exported(trajectory: Json) -> Json:
    """What Minutebook says about the session, if it wrote the trajectory."""
    return f.fields(f.fields(trajectory.get("extra")).get("minutebook"))


def _agents_id(trajectory: Json) -> str:
    return f.name(_exported(trajectory).get("harness_session_id"))


def _problems(trajectory: Json) -> Iterator[str]:
    for number, step in enumerate(_steps(trajectory), start=1):
        if f.text(step.get("source")) not in _ROLES:
            yield f"the source of step {number} is not system, user or agent; it is read as system"
        with f.usage_warnings() as warnings:
            _usage_of(f.fields(step.get("metrics")))
        yield from (it.replace(" is ", f" of step {number} is ", 1) for it in warnings)
    for embedded in f.objects(trajectory.get(_EMBEDDED)):
        yield from (f"in a subagent, {problem}" for problem in _problems(embedded))


def _said(step: Json) -> list[object]:
    """What a step holds from the moment that it is first written."""
    return [step.get(name) for name in ("source", "timestamp", "message", "tool_calls")]


def _outline(step: Json) -> list[object]:
    """Like `_said`, with ids and lengths in place of the text."""
    source, time, *written = _said(step)
    ids = [call.get("tool_call_id") for call in f.objects(step.get("tool_calls"))]
    return [source, time, ids, [len(f.json_text(it)) for it in written]]


def _key(trajectory: Json, describe: Callable[[Json], list[object]]) -> str:
    """Unrelated trials share placeholder ids, so only an id with a UUID identifies a trajectory.

    Any other is known by how it begins, up to the agent's first step of its own.
    """
    session_id, own_id = (f.name(trajectory.get(it)) for it in ("session_id", "trajectory_id"))
    steps = _steps(trajectory)
    may_share_id = f.UUID.fullmatch(session_id) and steps and steps[0].get("is_copied_context")
    if f.UUID.search(session_id) and not may_share_id:
        return f"atif:{session_id}" + (f":{own_id}" if own_id not in ("", session_id) else "")
    opening: list[object] = [session_id, own_id, f.fields(trajectory.get("agent")).get("name")]
    for step in steps:
        opening.append(describe(step))
        if step.get("source") == "agent" and not step.get("is_copied_context"):
            break
    return f"atif:{f.digest(opening)}"


def _described(trajectory: Json) -> NewSession:
    agent = f.fields(trajectory.get("agent"))
    about = {
        "agent_version": f.name(agent.get("version")),
        "continued_in": f.name(trajectory.get("continued_trajectory_ref")),
    }
    meta = {name: value for name, value in about.items() if value}
    return {
        "harness": f.identifier(agent.get("name")) or Atif.harness,
        "harness_session_id": _agents_id(trajectory) or f.name(trajectory.get("session_id")),
        "model": f.name(agent.get("model_name")),
        "meta": json.dumps(meta) if meta else None,
    }


def _reasoning(step: Json) -> list[Json]:
    said = f.text(step.get("reasoning_content"))
    return [{"type": "reasoning", "text": said}] if said else []


def _content(content: object) -> list[Json]:
    if isinstance(content, list):
        return list(map(_part, f.objects(content)))
    return [f.text_part(f.json_text(content))] if content not in (None, "") else []


def _part(part: Json) -> Json:
    if part.get("type") == "text":
        return f.text_part(part.get("text"))
    source = f.fields(part.get("source"))
    path, media_type = f.text(source.get("path")), source.get("media_type")
    if path.startswith("data:"):
        return f.media_part(part, media_type, path.partition(",")[2])
    if path and path == f.name(path):
        return {"type": "media", "media_type": f.name(media_type), "uri": path}
    return f.opaque_part(part)


def _usage_of(metrics: Json) -> Json:
    """ATIF's prompt tokens include the cached ones, whether they were read or written."""
    extra = f.fields(metrics.get("extra"))
    usage = f.usage(
        metrics,
        input_tokens="prompt_tokens",
        output_tokens="completion_tokens",
        cache_read_tokens="cached_tokens",
        cost_usd="cost_usd",
    )
    for ours, names in (("cache_write_tokens", _CACHE_WRITES), ("reasoning_tokens", _REASONING)):
        for theirs in names:
            usage = f.usage(extra, **{ours: theirs}) | usage
    if "input_tokens" in usage:
        cached = usage.get("cache_read_tokens", 0) + usage.get("cache_write_tokens", 0)
        usage["input_tokens"] = max(usage["input_tokens"] - cached, 0)
    return usage


def _only_in_totals(trajectory: Json) -> Json:
    """The tokens or the cost in `final_metrics`, if no step reports any.

    The totals of a continuation, or of a trajectory with subagents, include other trajectories'
    usage. They are not used, because that usage is counted where it happened.
    """
    steps = _steps(trajectory)
    results = (
        it for step in steps for it in f.objects(f.fields(step.get("observation")).get("results"))
    )
    if (
        trajectory.get(_EMBEDDED)
        or any(step.get("is_copied_context") for step in steps)
        or any(result.get("subagent_trajectory_ref") for result in results)
    ):
        return {}
    totals = f.fields(trajectory.get("final_metrics"))
    extra = {name.removeprefix("total_"): it for name, it in f.fields(totals.get("extra")).items()}
    total = _usage_of(
        {name.removeprefix("total_"): it for name, it in totals.items()} | {"extra": extra}
    )
    reported = {name for step in steps for name in _usage_of(f.fields(step.get("metrics")))}
    has_tokens = bool(reported - {"cost_usd"})
    rest = {
        name: amount
        for name, amount in total.items()
        if name not in reported and (name == "cost_usd" or not has_tokens)
    }
    # If the steps have the cost, these tokens have been paid for and must not be priced as well.
    return rest | {"cost_usd": 0} if rest and "cost_usd" in reported else rest
