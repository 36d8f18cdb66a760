"""What a harness's original records say about a call, beyond what its messages hold."""

from minutebook.api.actions import ActionDecider
from minutebook.domain.values import well_formed
from minutebook.formats import base as f
from minutebook.formats.actions.outcomes import Decision
from minutebook.formats.lines import Json

_SIGNS_OF_DECISION = (b'"permissionDecision"', b'tool_decision"', b'"permission.completed"')


def may_hold_decision(data: bytes) -> bool:
    """A quick test that spares parsing nearly every record."""
    return any(map(data.__contains__, _SIGNS_OF_DECISION))


def decision_in(record: Json) -> tuple[str, Decision] | None:
    """The decision that a harness's own record holds, with its call's id if it names one.

    The record is a line of Claude Code or Copilot CLI, or an OTLP event of Claude Code or Codex.
    """
    if given := f.fields(record.get("permissionDecision")):
        return "", _by_source(given)
    attributes, data = f.fields(record.get("attributes")), f.fields(record.get("data"))
    if f.text(attributes.get("event.name")).endswith("tool_decision"):
        call_id = attributes.get("tool_use_id") or attributes.get("call_id")
        return _name(call_id), _by_source(attributes)
    if record.get("type") != "permission.completed":
        return None
    kind, source = _name(f.fields(data.get("result")).get("kind")), data.get("decisionSource")
    by: ActionDecider = "unknown"
    if source == "human_response" or (not source and kind == "denied-interactively-by-user"):
        by = "person"
    elif source == "host_policy" or kind.startswith("denied-by-"):
        by = "policy"
    return _name(data.get("toolCallId")), Decision(by, not kind.startswith("approved"), kind)


def _by_source(given: Json) -> Decision:
    source, reason = _name(given.get("source")).lower(), given.get("reasonType")
    by: ActionDecider = "unknown"
    if reason == "mode":
        by = "mode"
    elif reason == "rule" or source.replace("_", "") in ("config", "hook", "automatedreviewer"):
        by = "policy"
    elif source.startswith("user"):
        by = "person"
    is_denial = f.text(given.get("decision")).lower().startswith(("reject", "denied", "abort"))
    return Decision(by, is_denial, source)


def mode_in(record: Json) -> str:
    """The permission mode that a line of Claude Code or Codex states."""
    policy = _name(f.fields(record.get("payload")).get("approval_policy"))
    return f"approval_policy {policy}" if policy else _name(record.get("permissionMode"))


def folder_in(record: Json) -> str:
    """The working folder that a session's meta, or a line of Claude Code or Codex, states."""
    return _name(record.get("cwd") or f.fields(record.get("payload")).get("cwd"))


def mcp_server_in(record: Json) -> str:
    """Codex gives an MCP tool its bare name, and names the server only in the call's own line."""
    namespace = _name(f.fields(record.get("payload")).get("namespace"))
    return namespace.removeprefix("mcp__").strip("_") if namespace.startswith("mcp__") else ""


def _name(value: object) -> str:
    return well_formed(f.name(value))


def asks_nobody(mode: str, *, edits_in_folder: bool) -> bool:
    """Whether the mode runs a call without asking. In any other, someone may have been asked."""
    if mode in ("acceptEdits", "accept_edits"):
        return edits_in_folder
    return mode in ("bypassPermissions", "approval_policy never")
