"""Handlers that change and list the members of groups."""

from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from minutebook.api import groups as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.identity.groups import MemberAdded, MemberRemoved, Membership
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.store.lookups.memberships import memberships
from minutebook.store.lookups.owners import owners_with_keys

Row = TypeVar("Row")


@handles(api.ADD_TO_GROUP)
async def add_to_group(context: Context, command: api.AddToGroup) -> api.GroupChange:
    return await _change(context, command, MemberAdded)


@handles(api.REMOVE_FROM_GROUP)
async def remove_from_group(context: Context, command: api.RemoveFromGroup) -> api.GroupChange:
    return await _change(context, command, MemberRemoved)


@handles(api.LIST_GROUPS)
def list_groups(context: Context, query: api.ListGroups) -> api.GroupPage:
    found = memberships(context.log, context.scope)
    counts = Counter(it.group for it in filter(_is_in_force(context, query), found))
    names, more = _page(list(dict.fromkeys(it.group for it in found)), query)
    groups = [api.Group(name=name, members=counts[name]) for name in names]
    return api.GroupPage(groups=groups, next_page_token=more)


@handles(api.LIST_MEMBERSHIPS)
def list_memberships(context: Context, query: api.ListMemberships) -> api.MembershipPage:
    if query.history and query.at:
        raise errors.InvalidArgument("Give either at or history, not both.", field="at")
    found = [it for it in memberships(context.log, context.scope) if query.group in ("", it.group)]
    if not query.history:
        found = list(filter(_is_in_force(context, query), found))
    found, more = _page(found, query)
    return api.MembershipPage(memberships=_rows(found), next_page_token=more)


async def _change(
    context: Context, command: api.AddToGroup, kind: type[MemberAdded | MemberRemoved]
) -> api.GroupChange:
    since = command.since or context.log.now()
    if command.until and command.until <= since:
        raise errors.InvalidArgument(
            "until: must be later than since, which is now by default.", field="until"
        )
    change = kind(group=command.group, since=since, until=command.until)
    changed, after = await context.backend.groups.change(context.caller, change)
    return api.GroupChange(recorded=changed, memberships=_rows(after))


def _is_in_force(context: Context, query: api.ListGroups) -> Callable[[Membership], bool]:
    at = query.at or context.log.now()
    not_erased = set(owners_with_keys(context.log, context.scope.tenant))
    return lambda it: it.covers(at) and it.owner in not_erased


def _rows(found: list[Membership]) -> list[api.GroupMembership]:
    return [api.GroupMembership(**it._asdict()) for it in found]


def _page(rows: list[Row], query: api.ListGroups) -> tuple[list[Row], str]:
    [start] = parse_page_token(query, query.page_token, 1) if query.page_token else [0]
    end = start + query.page_size
    return rows[start:end], page_token(query, end) if rows[end:] else ""
