"""Makes the rows of one call from its request, its result and the decision on it."""

from collections.abc import Iterator
from typing import Any

from minutebook.api.actions import ActionOutcome, AgentAction
from minutebook.domain import limits
from minutebook.domain.messages import text_of
from minutebook.domain.session import events as e
from minutebook.domain.values import from_micros, headline
from minutebook.formats.actions.effects import FILE_KINDS, Effect
from minutebook.formats.actions.outcomes import Decision
from minutebook.projections.actions.calls import CallReader, Ending, Request
from minutebook.projections.actions.filters import Filter
from minutebook.projections.actions.index import Call, Marks


def actions_of(
    reader: CallReader, call: Call, request: Request, marks: Marks, wanted: Filter
) -> Iterator[AgentAction]:
    """Yields the call's actions that pass the filter, without their session's description."""
    placed = reader.placed(call, request.effects, request.harness, marks)
    effects = [
        it for it in wanted.by_request(placed) if not wanted.file or wanted.file.matches(it.target)
    ]
    if not effects:
        return
    ending = Ending() if call.is_former else reader.ending(call, request, marks)
    ending, decision = _settled(ending, reader.decision(call, request, placed, marks))
    shared = _shared(reader, call, request, marks, decision)
    if wanted.allowed_by not in (None, shared["allowed_by"]):
        return
    # Two spellings of a path may have turned out to be one file.
    distinct = {(it.kind, it.target, it.command): it for it in effects if not it.commit}
    rows = [_own(it, request, ending.outcome) for it in distinct.values()]
    for effect in (it for it in effects if it.commit):
        for id_, subject, outcome in ending.commits([effect]):
            if wanted.has_commit(id_) and not any(id_ and id_ == it.get("commit") for it in rows):
                made = {"commit": id_ or None, "detail": _start(subject), "outcome": outcome}
                rows.append({"kind": "commit", "command": _start(effect.command), **made})
    yield from (AgentAction(**shared, **it) for it in rows if it["outcome"] in wanted.outcomes)


def _settled(ending: Ending, decision: Decision) -> tuple[Ending, Decision]:
    """Squares a decision with what came of the call."""
    if decision.is_denial and ending.outcome == "succeeded":
        return ending, Decision(basis="it was denied, but its result reports success")
    if decision.is_denial:
        return Ending("denied"), decision
    return ending, ending.denial or decision


def _own(effect: Effect, request: Request, outcome: ActionOutcome) -> dict[str, Any]:
    is_in_doubt = outcome == "failed" and effect.is_one_of_several
    row: dict[str, Any] = {"kind": effect.kind, "outcome": "unknown" if is_in_doubt else outcome}
    target = effect.target[: limits.CHUNK_CHARS.value] or None
    if effect.kind == "command":
        return row | {"command": effect.command[: limits.CHUNK_CHARS.value] or None}
    row["command"] = _start(effect.command)
    if effect.kind in FILE_KINDS or effect.kind == "fetch":
        return row | {"url" if effect.kind == "fetch" else "path": target}
    return row | {"mcp_server": target, "detail": _start(request.part.arguments)}


def _shared(
    reader: CallReader, call: Call, request: Request, marks: Marks, decision: Decision
) -> dict[str, Any]:
    def shown_at(version: int | None) -> int | None:
        event = reader.event(call.session_id, version) if version else None
        return e.shown_at(event.facts, event.version) if event else None

    facts = request.event.facts_as(e.MessageAppended)
    prompt = reader.content(call.session_id, marks["prompt"]) if "prompt" in marks else None
    said = prompt.preview or text_of(prompt.parts) if isinstance(prompt, e.MessageContent) else ""
    return {
        "occurred_at": from_micros(call.at),
        "allowed_by": None if decision.is_denial else decision.by,
        "denied_by": decision.by if decision.is_denial else None,
        "basis": decision.basis or None,
        "actor": decision.actor,
        "tool": request.part.name,
        "call_id": request.part.call_id,
        "session_id": call.session_id,
        "version": call.version if call.is_former else shown_at(call.version),
        "message_id": facts.message_id,
        "result_version": None if call.is_former else shown_at(marks.get("result")),
        "prompt_version": shown_at(marks.get("prompt")),
        "prompt": _start(said),
        "owner": call.owner,
        "harness": request.harness or None,
        "inherited": facts.inherited and not facts.counted_elsewhere,
        "former": bool(call.is_former),
    }


def _start(text: str) -> str | None:
    return headline(text, limits.PREVIEW_CHARS.value) or None
