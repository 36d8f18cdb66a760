from rich.text import Text

from minutebook.api.services import PinnedContext, Service
from minutebook.cli.output.render import fields, joined, quoted, state_of
from minutebook.cli.output.terminal import SHORT_ID
from minutebook.domain import limits
from minutebook.domain.services.rules import PROPAGATION


def cells(row: Service) -> dict[str, object]:
    return {
        "id": row.id[:SHORT_ID],
        "state": state_of(row),
        "revision": row.revision,
        "routing": row.routing,
        "channels": ", ".join(row.channels) or "none",
        "harness": row.choices.harness,
        "name": row.name,
    }


def service(row: Service) -> Text:
    chosen = row.choices
    bounds = chosen.limits.model_dump(exclude_none=True) if chosen.limits else {}
    about = {
        "service": row.name,
        "id": row.id,
        "state": f"{state_of(row)}, at version {row.version}, revision {row.revision}",
        "context": _context(row.context) if row.context else "none",
        "agent": " ".join(filter(None, [chosen.harness, chosen.model, chosen.reasoning_effort])),
        "workspace": chosen.workspace or "an empty folder",
        "mode": f"{chosen.mode}; unanswered requests are denied after {row.approval_seconds} s",
        "limits": " ".join(f"{name}={value}" for name, value in bounds.items()),
        "MCP servers": ", ".join(row.mcp_servers) or "none",
        "routing": row.routing,
        "channels": ", ".join(row.channels) or "none",
        "callers": ", ".join(row.caller_names),
    }
    heading = [Text("instruction", "dim")] if row.instruction else []
    return joined([*fields(about), *heading, *quoted(row.instruction)])


def propagation(before: Service, after: Service) -> str:
    changed: dict[str, list[str]] = {}
    for name, when in PROPAGATION.items():
        if vars(before).get(name) != vars(after).get(name):
            changed.setdefault(when if when == "at once" else f"at the {when}", []).append(name)
    said = (f"Takes effect {when}: {', '.join(names)}." for when, names in changed.items())
    return " ".join(said) or "No change."


def _context(pin: PinnedContext) -> str:
    span = f"versions {pin.first} to {pin.version}" if pin.first else f"version {pin.version}"
    said = f"{pin.kind}, of {pin.session_id} at {span}" + " and following" * pin.follow
    size = f"{pin.chars:,} of {limits.CONTEXT_CHARS.value:,} characters"
    return f"{said}: {size if pin.state == 'ready' else pin.state}"
