"""Lets a request name a session by its agent's own id, or by its key, in place of its id.

The name is replaced before the request is authorised, so access rules, the audit log and handlers
see only Minutebook's ids. Only sessions that the caller may use are searched, and a name that finds
nothing stays as it is. So someone else's session still looks exactly like a missing one.
"""

from asyncio import to_thread
from collections.abc import Callable, Collection
from functools import cache
from typing import Any, cast

from minutebook.api.access import OVERSEERS
from minutebook.api.declarations import Method, Request
from minutebook.api.sessions import APPEND
from minutebook.dispatch.context import Backend
from minutebook.domain import errors
from minutebook.domain.aggregate import Aggregate
from minutebook.domain.events import Caller, Claim
from minutebook.domain.name_hasher import OwnerNameHasher
from minutebook.domain.owner_scope import EVERY_OWNER
from minutebook.domain.runs.credentials import WIDE_GRANTS
from minutebook.domain.session.collected import collected_keys_of
from minutebook.domain.session.state import Session
from minutebook.domain.values import Model
from minutebook.projections.inventory import agent_ids
from minutebook.store.lookups.owners import owners_with_keys

_ID_FIELDS = ("session_id", "parent_id", "other_id", "origin_session_id", "subagent_id")
_NESTED_FIELDS = ("context", "evidence")
"""The fields that hold a model, or a list of models, with a `session_id` of its own."""
_LISTED_IDS = 5


async def resolved(
    backend: Backend, caller: Caller, method: Method[Any, Any], request: Request
) -> Request:
    """Returns the request with Minutebook's id for each session that it names in another way.

    A request that names only cached sessions costs no thread and no query.
    """
    unknown = [
        name for name in _names(request) if not _may_use(caller, method, backend.log.cached(name))
    ]
    if not unknown or (caller.run and caller.run.grant not in WIDE_GRANTS):
        return request

    def find() -> dict[str, str]:
        return {name: _find(backend, caller, method, request, name) for name in set(unknown)}

    ids = await to_thread(find)
    return cast("Request", _renamed(request, lambda name: ids.get(name, name)))


def _may_use(caller: Caller, method: Method[Any, Any], stream: Aggregate | None) -> bool:
    if stream is None or stream.tenant != caller.tenant:
        return False
    return stream.owner == caller.owner or caller.role in method.access.others


def _find(
    backend: Backend, caller: Caller, method: Method[Any, Any], request: Model, name: str
) -> str:
    """The caller's own session comes first, unless the request names an owner."""
    log, asked = backend.log, vars(request)
    # A collector has Minutebook's id for each of its sessions, and must learn of no others.
    if caller.role not in (method.access.own | method.access.others) - {"collector"}:
        return name
    if asked.get("tenant") not in (None, "", caller.tenant):
        return name
    if _may_use(caller, method, log.aggregate(name, fresh=False)):
        return name
    oversees = caller.role in OVERSEERS and caller.role in method.access.others
    owner = asked.get("owner") if asked.get("owner") != EVERY_OWNER else None
    may_be_own = owner in (None, "", caller.owner)
    if may_be_own and (found := _best(backend, [caller.owner], name, deleted=oversees)):
        return found
    # Two people's programs may well choose the same id, and one must not write to the other's.
    if not oversees or method is APPEND or owner == caller.owner:
        return name
    others = [it for it in owners_with_keys(log, caller.tenant) if it != caller.owner]
    others = [it for it in others if it == owner] if owner else others
    return (_best(backend, others, name, deleted=True) if others else None) or name


def _best(backend: Backend, owners: Collection[str], name: str, *, deleted: bool) -> str | None:
    """Chooses among the sessions that have the name. With `deleted`, a hidden one may be chosen.

    A subagent comes after a main session, because some agents give it its parent's id.
    """
    log, ids = backend.log, set[str]()
    if ":" in name:
        keys = log.keys.get_many(owners).values()
        claims = [Claim(it.id, OwnerNameHasher(it.digest).session_key(name) or "") for it in keys]
        claims += [Claim(collected_keys_of(it.scope), it.digest) for it in claims if deleted]
        ids.update(log.claims.holders(claims).values())
    if not ids and (inventory := backend.models.get("inventory")):
        ids = agent_ids.sessions_with(inventory.builder.tables, log, owners, name)

    def is_there(session: Session) -> bool:
        if session.key_destroyed:
            return False
        return not session.deleted or (deleted and (session.kept or log.is_preserved(session)))

    ranked: dict[tuple[bool, bool], list[str]] = {}
    for session in filter(is_there, filter(None, map(log.load, sorted(ids)))):
        rank = (session.deleted, session.origin.kind == "subagent")
        ranked.setdefault(rank, []).append(session.id)
    best = ranked[min(ranked)] if ranked else []
    if len(best) > 1:
        listed = ", ".join(best[:_LISTED_IDS]) + ", ..." * (len(best) > _LISTED_IDS)
        raise errors.AmbiguousId(
            f"{len(best)} sessions have this id from their agent; give one of these: {listed}.",
            count=len(best),
        )
    return next(iter(best), None)


@cache
def _fields(kind: type[Model]) -> list[str]:
    fields = kind.model_fields
    nested = [it for it in _NESTED_FIELDS if it in fields and fields[it].annotation is not str]
    return [name for name in _ID_FIELDS if name in fields] + nested


def _names(value: object) -> list[str]:
    if isinstance(value, Model):
        return [name for field in _fields(type(value)) for name in _names(getattr(value, field))]
    if isinstance(value, list):
        return [name for item in value for name in _names(item)]
    return [value] if value and isinstance(value, str) else []


def _renamed(value: Any, rename: Callable[[str], str]) -> Any:
    if isinstance(value, Model):
        fields = _fields(type(value))
        return value.changed({it: _renamed(getattr(value, it), rename) for it in fields})
    if isinstance(value, list):
        return [_renamed(item, rename) for item in value]
    return rename(value) if isinstance(value, str) else value
