"""The rules for creating, describing, forking, clearing and deleting a session."""

from minutebook.domain import errors, limits
from minutebook.domain.events import Change, Claim
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.session import events as e
from minutebook.domain.session import labels
from minutebook.domain.session.collected import REASON, collected_keys_of
from minutebook.domain.session.commands import CreateSession, UpdateSession
from minutebook.domain.session.event_batch import abandon
from minutebook.domain.session.state import Session

DELETED = "deleted"
"""The claim scope of the sessions that are deleted and still have their key."""
KEPT = "kept"
"""The claim scope of those among them that are deleted for their owner only."""


def forks_of(session_id: str) -> str:
    """The scope in which a fork claims its own id, keeping its parent's key alive."""
    return f"forks:{session_id}"


def subagents_of(id_or_key: str) -> str:
    return f"subagents:{id_or_key}"


def ever_below(id_or_key: str) -> str:
    return f"ever-below:{id_or_key}"


def ever_keyed(key: str) -> str:
    return f"ever-keyed:{key}"


def kinship(session_id: str, origin: e.SessionCreated) -> list[Claim]:
    """Returns permanent claims on the session's key and on its link to its parent.

    They let holds and erasures find a session's subagents even if a session in between is deleted.
    """
    parent = origin.relation == "subagent" and (origin.parent_id or origin.parent_key)
    scopes = [parent and ever_below(parent), origin.key and ever_keyed(origin.key)]
    return [Claim(scope, session_id) for scope in scopes if scope]


def existing_version(current: int, wanted: int | None) -> int:
    if wanted is not None and not 1 <= wanted <= current:
        raise errors.VersionNotFound(current_version=current)
    return wanted or current


def create(
    session_id: str,
    owner: str,
    command: CreateSession,
    parent_id: str | None,
    naming: OwnerNameHasher,
) -> Change:
    key, parent_key = naming.session_key(command.key), naming.session_key(command.parent_key)
    parent = parent_id or parent_key
    if key and key == parent_key:
        raise errors.InvalidArgument("A session cannot be its own parent.", field="parent_key")
    kind = command.kind or ("subagent" if parent else "main")
    if parent and kind != "subagent":
        raise errors.InvalidArgument("Only a subagent is created with a parent.", field="kind")
    claims = [Claim(owner, key)] if key else []
    if parent:
        claims.append(Claim(subagents_of(parent), session_id))
    facts = e.SessionCreated(
        kind=kind,
        key=key,
        relation="subagent" if parent else None,
        parent_id=parent_id,
        parent_key=parent_key,
        spawn_call_id=naming.name(command.spawn_call_id),
        project=naming.name(command.project),
        runtime=command.runtime,
        harness=command.harness,
        provider=command.provider,
        model=naming.name(command.model),
        reasoning_effort=command.reasoning_effort,
        titled=bool(command.title.strip()),
        labels=naming.labels(command.labels),
    )
    content = e.Details(
        title=command.title.strip() or None,
        labels=command.labels or None,
        meta=command.meta or None,
        harness_session_id=command.harness_session_id or None,
        names=naming.spelled(command.project, command.model, command.spawn_call_id),
    )
    return Change(facts, content, command.occurred_at, claims=tuple(claims))


def update(
    session: Session, command: UpdateSession, naming: OwnerNameHasher, had: labels.Labelling
) -> list[Change]:
    title, labelling = command.title and command.title.strip(), labels.after(had, command, naming)
    facts = e.SessionUpdated(
        title=None if title is None else "user" if title else "prompt",
        archived=None if command.archived == session.archived else command.archived,
        labels=labelling.digests if labelling else None,
        meta=command.meta is not None,
    )
    if facts == e.SessionUpdated():
        return []
    content = e.Details(
        title=title, labels=labelling.text if labelling else None, meta=command.meta
    )
    return [Change(facts, None if content == e.Details() else content, run_id=session.run_id)]


def fork(session_id: str, parent: Session, title: str, names: dict[str, str] | None) -> Change:
    """The first event of a fork. `parent` is the parent's state at the version to fork from."""
    start, title = _start_at(parent), title.strip()
    facts = _child_of(parent, "fork").changed({"fork": start, "titled": bool(title)})
    if parent.live.place:
        checkout = e.Checkout(place=parent.live.place, revision=parent.live.revision)
        facts = facts.changed({"checkout": checkout})
    content = e.Details(title=title or None, names=names)
    return Change(facts, content, claims=(Claim(forks_of(parent.id), session_id),))


def resumed(session_id: str, created: Change, parent: Session) -> Change:
    """Makes a new session a fork. It keeps its own key and description, which its file gave it."""
    link = {"relation": "fork", "parent_id": parent.id, "fork": _start_at(parent)}
    claims = (*created.claims, Claim(forks_of(parent.id), session_id))
    return Change(created.facts.changed(link), created.content, created.occurred_at, claims=claims)


def clear(
    successor_id: str, session: Session, settings: e.Details, naming: OwnerNameHasher
) -> tuple[list[Change], Change]:
    """Returns the events that clear the session, and the first event of its successor."""
    digests = naming.labels(settings.labels or {})
    successor = _child_of(session, "successor").changed({"labels": digests})
    cleared = Change(e.SessionCleared(successor_id=successor_id))
    return [*abandon(session, "cleared"), cleared], Change(successor, settings)


def delete(session: Session, cleanup: str | None = None) -> list[Change]:
    is_final = session.collected and not cleanup and session.origin.kind != "state"
    deleted = Change(
        e.SessionDeleted(cleanup=cleanup, key=session.origin.key if is_final else None),
        claims=(Claim(DELETED, session.id),) * (not (session.key_destroyed or session.deleted)),
    )
    return [*abandon(session, "deleted"), deleted]


def delete_for_owner(session: Session) -> list[Change]:
    """Hides the session from its owner. Its run goes on, since its collector still appends."""
    claims = (Claim(DELETED, session.id), Claim(KEPT, session.id))
    return [Change(e.SessionDeleted(kept=True), claims=claims)]


def released_by_delete(session: Session) -> list[str]:
    """The scopes in which a deleted session releases its claims.

    Releasing them lets another session use its `key` and its response ids.
    """
    parent = session.origin.parent_id or session.origin.parent_key
    scopes = [session.owner, KEPT, collected_keys_of(session.owner)]
    return [*scopes, subagents_of(parent)] if parent else scopes


def actions(session: Session) -> dict[str, str | None]:
    """Maps each action to None if it is allowed now, or else to a code that says why not."""
    too_deep = session.fork_depth >= limits.FORK_DEPTH.value
    busy = errors.RunActive.code if session.run_id else None
    driven = errors.RunActive.code if session.live.run else None
    recorded = errors.Unsupported.code if busy and not driven else None
    asking = any(it.answerable for it in session.live.waiting.values())
    reasons = {
        "append": driven,
        "rename": None,
        "archive": "already_archived" if session.archived else None,
        "unarchive": None if session.archived else "not_archived",
        "begin_run": busy,
        "end_run": driven if session.run_id else errors.NoActiveRun.code,
        "prompt": busy,
        "compact": busy,
        "steer": None if driven else busy,
        "cancel": recorded if busy else errors.NoActiveRun.code,
        "retry": busy or (None if session.live.retry else errors.NotRetryable.code),
        "answer": None if asking else errors.InteractionNotOpen.code,
        "close": recorded or ("already_closed" if session.live.closed else None),
        "fork": errors.LimitExceeded.code if too_deep else None,
        "clear": None,
        "export_original": None if session.sources else errors.NoOriginal.code,
    }
    if session.collected:
        for name in reasons.keys() - {"rename", "archive", "unarchive", "fork", "export_original"}:
            reasons[name] = REASON
    if session.key_destroyed:
        reasons = dict.fromkeys(reasons, errors.SessionErased.code)
    return {**reasons, "delete": None}


def _start_at(parent: Session) -> e.Fork:
    limits.FORK_DEPTH.check(depth := parent.fork_depth + 1)
    return e.Fork(version=parent.version, depth=depth, tip=parent.tip, title=parent.title)


def _child_of(parent: Session, relation: e.Relation) -> e.SessionCreated:
    return e.SessionCreated(
        kind="main",
        relation=relation,
        parent_id=parent.id,
        project=parent.origin.project,
        runtime=parent.origin.runtime,
        harness=parent.origin.harness,
        provider=parent.provider,
        model=parent.model,
        reasoning_effort=parent.reasoning_effort,
        choices=parent.live.choices if parent.live.choices.harness else None,
    )
