"""Lets a request name a person in place of their id, and puts people's names into the reply.

A name is replaced before the request is authorised, so access rules, the audit log and handlers see
only ids. A name that the caller may not know stays as it is, exactly as one that nobody has.
"""

from asyncio import to_thread
from contextlib import suppress
from functools import cache
from typing import TypeVar

from minutebook.api.declarations import Request
from minutebook.api.names import has_names
from minutebook.domain.events import Caller
from minutebook.domain.owner_scope import EVERY_OWNER, NameAccess
from minutebook.domain.values import Model
from minutebook.store.database import NotInMemory
from minutebook.store.log.event_log import Log

Reply = TypeVar("Reply")


async def resolved(log: Log, caller: Caller, request: Request) -> Request:
    """Returns the request with an id as its `owner` and as its `actor`."""
    for field in _fields(type(request)):
        typed = getattr(request, field)
        if typed and typed not in (EVERY_OWNER, caller.owner) and caller.role != "runner":
            found = await to_thread(log.names.find, caller.name_access, typed)
            request = request.changed({field: found or typed})
    return request


async def named(log: Log, access: NameAccess, reply: Reply) -> Reply:
    """Fills in a reply's names. A handler that writes its reply as JSON does that itself."""
    if not (isinstance(reply, Model) and has_names(type(reply))):
        return reply
    with suppress(NotInMemory), log.database.memory_only:
        return log.names.fill_in(access, reply)
    return await to_thread(log.names.fill_in, access, reply)


@cache
def _fields(kind: type[Model]) -> list[str]:
    return [name for name in ("owner", "actor") if name in kind.model_fields]
