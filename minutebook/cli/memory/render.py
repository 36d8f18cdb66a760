"""Renders proposals, memory revisions and reflection attempts as text."""

from rich.text import Text

from minutebook.api import memory as m
from minutebook.api.proposals import Attempt, Proposal, ReviewPolicy
from minutebook.cli.output.render import fields, joined, quoted
from minutebook.cli.output.terminal import SHORT_ID, cell, counted, local, person

_PERSON = "(the person)"
_ERASED = "(erased)"


def proposal_cells(row: Proposal) -> dict[str, object]:
    return {
        "id": row.id[:SHORT_ID],
        "version": row.version,
        "state": _state(row),
        "key": row.key,
        "owner": person(row.owner, row.owner_name)[:16],
        "project": row.project or _PERSON,
        "kind": row.kind,
        "value": row.value,
    }


def proposal(row: Proposal) -> Text:
    """Render a proposal with every value in full, since the reviewer approves all of it."""
    about = {"proposal": row.id, "state": f"{_state(row)}, at version {row.version}"}
    about |= {"project": row.project or _PERSON, "owner": person(row.owner, row.owner_name)}
    about["proposed"] = f"{local(row.created_at)} by {person(row.proposer, row.proposer_name)}"
    lines = fields({**about, "attempt": row.attempt_id, "note": row.note})
    for it in row.operations:
        lines += [Text(), cell(f"{it.action} {it.kind} {it.key or _ERASED}", "bold")]
        label = "title" if it.kind == "skill" else "about"
        described = [text and f"{label}: {text}" for text in (it.seen_description, it.description)]
        for old, new in described, (it.seen_value or "", it.value):
            stays = it.action == "keep" or old == new
            lines += quoted(old) if stays else quoted(old, "-") + quoted(new, "+")
        if it.overtaken:
            lines.append(
                Text(
                    "  The key has changed since staging; see 'minutebook memory get'.",
                    "yellow",
                )
            )
    return joined([*lines, Text(), *_grounds(row)])


def revision_cells(row: m.Revision) -> dict[str, object]:
    return {
        "key": row.key or _ERASED,
        "revision": row.revision,
        "project": row.project or _PERSON,
        "cause": row.cause,
        "kind": row.kind,
        "position": row.position,
        "when": local(row.recorded_at),
        "value": _ERASED if row.erased else "(none)" if row.removed else row.value,
    }


def revision(row: m.Revision) -> Text:
    who = person(row.actor, row.actor_name)
    how = f"{row.revision}, {row.cause} {local(row.recorded_at)} by {who}"
    about = {row.kind: row.key or _ERASED, "project": row.project or _PERSON, "revision": how}
    about["title" if row.kind == "skill" else "about"] = row.description
    return joined([*fields({**about, "reason": row.reason}), *quoted(row.value)])


def explanation(row: m.Explanation) -> Text:
    lines = [revision(row.revision)]
    if (source := row.proposal) and not row.revision.removed:
        lines += [
            *fields(
                {"proposal": f"{source.id} by {person(source.proposer, source.proposer_name)}"}
            ),
            *_grounds(source),
        ]
    if not row.revision.removed:
        lines += fields({"given to": counted(len(row.sessions), "session")})
        lines += [Text(f"  {it.id}  {cell(it.title).plain}") for it in row.sessions]
    return joined([*lines, Text()])


def attempt_cells(row: Attempt) -> dict[str, object]:
    return {
        "id": row.id[:SHORT_ID],
        "version": row.version,
        "state": row.state,
        "on": (row.source_session_id or "memory")[:SHORT_ID],
        "queued": local(row.created_at),
        "result": row.failure or " ".join(id_[:SHORT_ID] for id_ in row.proposal_ids),
    }


def attempt(row: Attempt) -> Text:
    subject = f"session {row.source_session_id}, at version {row.source_version}"
    about = {
        "attempt": row.id,
        "state": f"{row.state}, at version {row.version}",
        "on": subject if row.source_session_id else f"the memory of {row.project or _PERSON}",
        "run": f"session {row.session_id}, with {row.choices.harness}, try {row.tries}",
        "failure": row.failure,
        "error": row.error,
        "refused": f"{row.refused} that looked like credentials" if row.refused else None,
        "proposals": " ".join(id_[:SHORT_ID] for id_ in row.proposal_ids),
    }
    return joined(fields(about))


def policy(row: ReviewPolicy) -> Text:
    agent = row.reflect_with
    about = {
        "approver": "not the proposer" if row.separate_approver else "may be the proposer",
        "reviewers": ", ".join(row.reviewer_names) or "none",
        "reflection": f"after each run, with {agent.harness}" if agent else "only on request",
    }
    return joined(fields(about))


def _state(row: Proposal) -> str:
    return f"{row.state} {_ERASED}" if row.erased else row.state


def _grounds(row: Proposal) -> list[Text]:
    lines = []
    for it in row.evidence:
        where = f"{it.stream_id} version {it.version}, position {it.position}"
        lines += fields({"evidence": f"{where}, leaf {it.leaf_hash[:SHORT_ID]}"})
        said = f"{it.role}: {it.quote}" if it.role else it.quote or it.type
        lines += quoted(_ERASED if it.erased else said)
    for each in row.decisions:
        who = person(each.actor, each.actor_name)
        lines += fields({each.state: f"{local(each.decided_at)} by {who}: {each.reason}"})
    return lines
