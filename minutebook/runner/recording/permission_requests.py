"""Converts ACP permission requests and forms to interactions, and verdicts to ACP responses."""

import json
import secrets
from dataclasses import dataclass

from minutebook.domain import limits
from minutebook.domain.entries import Ask, AskEnd
from minutebook.domain.runs.choices import Verdict
from minutebook.runner.acp.frames import Json, canonical, fields, letters, name, objects, text
from minutebook.runner.recording.tool_calls import Call

PERMISSION, QUESTION = "session/request_permission", "elicitation/create"
UNANSWERED: dict[str, Json] = {
    PERMISSION: {"outcome": {"outcome": "cancelled"}},
    QUESTION: {"action": "cancel"},
}
_REPEATED_CHARS = 2000
"""How much of a form's message is repeated in each question after the first."""


def permission(call: Call, params: Json) -> Ask:
    kinds = {text(option.get("kind")) for option in objects(params.get("options"))}
    is_plan = call.known.get("kind") == "switch_mode"
    verdicts: list[Verdict] = ["deny"]
    if "allow_once" in kinds or (is_plan and "allow_always" in kinds):
        verdicts += ["allow_once", "allow_always"] if call.is_specific else ["allow_once"]
    elif "allow_always" in kinds:
        verdicts += ["allow_always"]
    kind = {"kind": "plan"} if is_plan else {}
    return Ask(id=_minted(), parts=call.shown(), verdicts=verdicts).changed(kind)


def selection(params: Json, verdict: Verdict, mode_id: str | None = None) -> Json:
    """Build the ACP response that selects the agent's option for `verdict`.

    The agent's own "always" option is a last resort, since it allows more and stops the agent from
    asking again.

    `mode_id` is given for a plan, where each "always" option is a mode to continue in. Some modes
    turn approvals off, so an "always" option is chosen only if it names `mode_id`.
    """

    def offered(kind: str) -> list[Json]:
        return [it for it in objects(params.get("options")) if it.get("kind") == kind]

    once, always = offered("allow_once"), offered("allow_always")
    if verdict == "deny":
        options = offered("reject_once")
    elif mode_id is None:
        options = once + always
    else:
        mode = letters(mode_id)
        naming = [it for it in once + always if letters(text(it.get("optionId"))).endswith(mode)]
        options = (naming if mode else []) + once
    if not options:
        return UNANSWERED[PERMISSION]
    return {"outcome": {"outcome": "selected", "optionId": options[0].get("optionId")}}


def verdict_of(params: Json, result: Json) -> Verdict | None:
    """Return the verdict that a client's response stands for, or None if it chose no option."""
    chosen = fields(result.get("outcome")).get("optionId")
    for option in objects(params.get("options")):
        if chosen is not None and option.get("optionId") == chosen:
            kind: Verdict = option.get("kind", "deny")
            return kind if kind in ("allow_once", "allow_always") else "deny"
    return None


@dataclass(frozen=True)
class Question:
    """One field of a form."""

    ask: Ask
    field: str = ""
    required: bool = True
    type: str = "string"
    values: Json | None = None

    def value(self, answer: str) -> object:
        """Convert a typed answer to the field's type. Return None if it does not fit."""
        value = self.values.get(answer) if self.values else answer
        if self.type in ("number", "integer") and not self.values:
            try:
                value = json.loads(answer, parse_constant=str)
            except (ValueError, RecursionError):
                return None
            return value if type(value) in (int, int if self.type == "integer" else float) else None
        return [value] if self.type == "array" else value

    def ending(self, result: Json) -> AskEnd:
        """Build the entry that ends this question, from an editor's response to the whole form."""
        if result.get("action") not in ("accept", "decline"):
            return AskEnd(id=self.ask.id)
        value = fields(result.get("content")).get(self.field) if self.field else "yes"
        if value is None or result["action"] == "decline":
            return AskEnd(id=self.ask.id, verdict="deny")
        said = (text(value) or canonical(value))[: limits.CHUNK_CHARS.value]
        return AskEnd(id=self.ask.id, verdict="allow_once", answer=said)


def questions(params: Json) -> list[Question]:
    """Split a form into one question per field.

    A form with no fields becomes one confirmation. A form past the `form_fields` limit gives [].
    """
    schema, message = fields(params.get("requestedSchema")), text(params.get("message"))
    required, found = schema.get("required"), []
    properties = fields(schema.get("properties"))
    if len(properties) > limits.FORM_FIELDS.value:
        return []
    for field, described in properties.items():
        about = fields(described)
        values = _choices(about)
        label = text(about.get("description") or about.get("title")) or field
        kind = text(about.get("type"))
        label += " (a number)" * (kind in ("number", "integer") and not values)
        ask = _question(message if label == message else f"{message}\n{label}", list(values))
        needed = isinstance(required, list) and field in required
        found.append(Question(ask, field, needed, kind, values))
        if len(message) > _REPEATED_CHARS:
            message = message[: _REPEATED_CHARS - 1] + "…"
    return found or [Question(_question(f"{message}\n{text(params.get('url'))}", ["yes"]))]


def _choices(about: Json) -> Json:
    if about.get("type") == "boolean":
        return {"yes": True, "no": False}
    items = fields(about.get("items")) or about
    titled = objects(items.get("oneOf") or items.get("anyOf"))
    plain = items["enum"] if isinstance(items.get("enum"), list) else []
    pairs = [(it.get("title") or it.get("const"), it.get("const")) for it in titled]
    pairs += zip(plain, plain, strict=True)
    return {name(text(k) or canonical(k)): v for k, v in pairs[: limits.OFFERED_NAMES.value]}


def _question(said: str, choices: list[str]) -> Ask:
    return Ask(id=_minted(), kind="question", text=said.strip(), choices=choices)


def _minted() -> str:
    return secrets.token_hex(8)
