"""Tells an open page that it is out of date. The page then fetches itself again."""

import asyncio
from collections.abc import AsyncGenerator

from minutebook.domain import limits
from minutebook.domain.identity import EVERY_OWNER
from minutebook.gateways.console.visit import Visit
from minutebook.gateways.http import streams
from minutebook.gateways.throttle import Throttle
from minutebook.stream.follower import Follower
from minutebook.wire import methods

_PAUSE_SECONDS = 0.2


async def changes(
    visit: Visit, follower: Follower, throttle: Throttle
) -> AsyncGenerator[bytes, None]:
    """An event's id is a position. A notice carries nothing, so a missed one loses nothing."""
    resumed = visit.request.headers.get("last-event-id")
    visit.query |= {"after": resumed} if resumed else {}
    position = visit.number("after") or 0
    about = {"session_id": visit.query.get("session"), "owner": visit.owner}
    # A reviewer may list everyone's proposals, and may not read everyone's log.
    if visit.owner == EVERY_OWNER and not visit.may(methods.READ_LOG, EVERY_OWNER):
        about["owner"] = None
    with throttle.watching(visit.caller.actor):
        if stale := position > follower.head:  # The page is of another gateway, or of a lost past.
            position = follower.head
        yield streams.event("changed", cursor=str(position)) if stale else b""
        while True:
            await follower.wait_beyond(position)
            page = await visit.call(
                methods.READ_LOG,
                **about,
                after_position=position,
                page_size=limits.DEFAULT_PAGE_SIZE,
            )
            position = page.head
            # Reading may itself be recorded, which must not make the page read again.
            if page.more or any(not it.type.startswith("access.") for it in page.events):
                yield streams.event("changed", cursor=str(position))
            await asyncio.sleep(_PAUSE_SECONDS)
