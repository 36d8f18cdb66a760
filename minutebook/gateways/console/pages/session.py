"""The session page at any version, and its actions: compare, fork, prompt, steer and cancel."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import urlencode

from starlette.responses import Response, StreamingResponse

from minutebook.api.debugging import DIFF_SESSIONS, GET_SESSION_TREE
from minutebook.api.events import LIST_EVENTS
from minutebook.api.memory import GET_BRIEFING
from minutebook.api.options import request as validated
from minutebook.api.runs import CANCEL_RUN, LIST_HARNESSES, LIST_INTERACTIONS, PROMPT, STEER
from minutebook.api.sessions import (
    FORK_SESSION,
    GET_SESSION,
    GET_TRANSCRIPT,
    LIST_SESSIONS,
    SessionRow,
)
from minutebook.api.sources import GET_BLOB_CHUNK
from minutebook.domain import errors, limits
from minutebook.domain.messages import Blob
from minutebook.domain.session.events import Kind, RunEnded
from minutebook.gateways.console.message_groups import exchanges
from minutebook.gateways.console.request_context import RequestContext, see
from minutebook.gateways.console.template_filters import PICTURES

VIEWS = {"transcript": "Transcript", "context": "Model context", "state": "State", "event": "Event"}
_SHOWN_MESSAGES, _MOST_MESSAGES = 30, 480
_ID_LENGTH = 36


async def show(ctx: RequestContext) -> Response:
    """Show a session live, or at version `v`. A time or position redirects to its version."""
    given, _, suffix = ctx.path["id"].partition("@")
    now, typed_time = await _found(ctx, given), ctx.query.get("at_time")
    of = {"session_id": now.id}
    if version := await _version_asked(ctx, now) or suffix:
        return see(f"/sessions/{now.id}?{urlencode(ctx.query | {'v': version})}")
    row, pinned = now, ctx.version("v")
    if pinned is not None and pinned != now.version:
        row = (await ctx.call(GET_SESSION, **of, at_version=pinned)).session
    if (view := ctx.query.get("view", "transcript")) not in VIEWS:
        raise errors.InvalidArgument(f"view: give one of {', '.join(VIEWS)}.", field="view")
    events = await ctx.call(LIST_EVENTS, **of, after_version=row.version - 1, page_size=1)
    shown: dict[str, Any] = {"asked": [], "harnesses": []}
    if view in ("transcript", "context"):
        shown |= await _messages(ctx, row, view)
    if pinned is None and now.interaction_ids:
        shown["asked"] = (await ctx.call(LIST_INTERACTIONS, **of)).interactions
    if ctx.may(PROMPT, now.owner):
        shown["harnesses"] = (await ctx.call(LIST_HARNESSES)).harnesses
    children = await _children(ctx, now)
    return await ctx.page(
        "session",
        **shown,
        now=now,
        row=row,
        pinned=pinned is not None,
        event=events.events[0],
        typed_time=typed_time,
        view=view,
        views=VIEWS,
        children=[it for it in children if _had_begun(it, row, now)],
        more_children=len(children) == limits.DEFAULT_PAGE_SIZE,
        can={it.name for it in now.actions if it.allowed},
    )


async def compare(ctx: RequestContext) -> Response:
    """Compare two sessions or two versions of one.

    By default, compare version `v` with the latest. Without `v`, compare a fork with its parent.
    """
    left = await _found(ctx, ctx.path["id"])
    version = ctx.version("v" if "v" in ctx.query else "at_version")
    other_version, other = ctx.version("other_v"), ctx.query.get("other")
    if not (other or other_version) and version in (None, left.version) and left.forked_at_version:
        return see(f"/sessions/{left.parent_id}/compare?other={left.id}")
    other_id = (await _found(ctx, other)).id if other else left.id
    diff = await ctx.call(
        DIFF_SESSIONS,
        session_id=left.id,
        version=version,
        other_id=other_id,
        other_version=other_version,
    )
    family = await ctx.call(GET_SESSION_TREE, session_id=left.id)
    return await ctx.page("compare", diff=diff, family=family.nodes)


async def blob(ctx: RequestContext) -> Response:
    """Serve a blob as an image, as plain text or as a download, but never as HTML."""
    body = validated(Blob, sha256=ctx.path["sha256"], size=ctx.path["size"])

    async def chunk(number: int) -> bytes:
        of = {"session_id": ctx.path["id"], "blob": body}
        return (await ctx.call(GET_BLOB_CHUNK, **of, number=number)).data

    async def chunks(first: bytes) -> AsyncIterator[bytes]:
        yield first
        for number in range(1, body.chunk_count):
            yield await chunk(number)

    kind = ctx.query.get("as", "text/plain")
    headers = {"Content-Security-Policy": "default-src 'none'; sandbox"}
    if kind not in (*PICTURES, "text/plain"):
        kind, headers["Content-Disposition"] = "application/octet-stream", "attachment"
    return StreamingResponse(chunks(await chunk(0)), 200, headers, kind)


async def fork(ctx: RequestContext) -> Response:
    asked = {"session_id": ctx.path["id"], "at_version": ctx.form.get("v")}
    return see(f"/sessions/{(await ctx.call(FORK_SESSION, **asked)).session.id}")


async def say(ctx: RequestContext) -> Response:
    """Send text: as a steer if the page showed an active run, and otherwise as a prompt."""
    form = ctx.form
    said = {"session_id": ctx.path["id"], "text": form.get("text")}
    if "run_id" in form:
        receipt = await ctx.call(STEER, **said, run_id=form["run_id"])
    else:
        choices = {name: form[name] for name in ("harness", "workspace", "mode") if name in form}
        receipt = await ctx.call(PROMPT, **said, choices=choices or None)
    return see(f"/sessions/{receipt.session_id}")


async def cancel(ctx: RequestContext) -> Response:
    asked = {"session_id": ctx.path["id"], "run_id": ctx.form.get("run_id")}
    return see(f"/sessions/{(await ctx.call(CANCEL_RUN, **asked)).session_id}")


async def _version_asked(ctx: RequestContext, row: SessionRow) -> int | None:
    """Resolve the `at_*` parameters to a version, and remove them from the page's links."""
    asked = ctx.filters(GET_SESSION, "at_time", "at_position")
    if (version := ctx.version("at_version")) is not None:
        asked["at_version"] = version
    for name in ("at_version", "at_time", "at_position", "zone"):
        ctx.query.pop(name, None)
    if not asked:
        return None
    try:
        return (await ctx.call(GET_SESSION, session_id=row.id, **asked)).session.version
    except errors.VersionNotFound as refusal:
        ctx.problem = str(refusal)
        return None


async def _found(ctx: RequestContext, given: str) -> SessionRow:
    """Find a session by anything that the API takes for its id, or by a prefix of its id."""
    given = given.strip()
    for spelling in dict.fromkeys([given, given.lower()]):
        with suppress(errors.SessionNotFound):
            return (await ctx.call(GET_SESSION, session_id=spelling)).session
    if len(given := given.lower()) >= _ID_LENGTH:
        raise errors.SessionNotFound
    asked = {"id_prefix": given or "?", "archived": "include", "owner": "*" * ctx.oversees}
    page = await ctx.call(LIST_SESSIONS, **asked, page_size=1)
    if page.total != 1:
        raise errors.AmbiguousId(count=page.total) if page.total else errors.SessionNotFound
    return page.sessions[0]


async def _messages(ctx: RequestContext, row: SessionRow, view: str) -> dict[str, Any]:
    """Load the newest messages. Each click on "earlier" doubles the count, until paging begins."""
    last = min(ctx.number("last") or _SHOWN_MESSAGES, _MOST_MESSAGES)
    page = await ctx.call(
        GET_TRANSCRIPT,
        session_id=row.id,
        at_version=row.version,
        view=view,
        backward=True,
        page_size=last,
        page_token=ctx.query.get("page"),
    )
    earlier = None
    if page.next_page_token and last < _MOST_MESSAGES and len(page.messages) > last // 2:
        earlier = ctx.here(last=last * 2)
    elif page.next_page_token:
        earlier = ctx.here(v=row.version, page=page.next_page_token)
    briefing = None
    if view == "context" and not earlier:
        briefing = await _briefing(ctx, row)
    return {
        "exchanges": exchanges(page.messages),
        "earlier": earlier,
        "briefing": briefing or [],
        "failure": await _failure(ctx, row) if row.state == "failed" else "",
    }


async def _failure(ctx: RequestContext, row: SessionRow) -> str:
    """Return the failed run's error text, looking only at the latest events."""
    recent = {"after_version": max(row.version - limits.DEFAULT_PAGE_SIZE, 0)}
    page = await ctx.call(LIST_EVENTS, session_id=row.id, types=[RunEnded.type], **recent)
    ends = [it.content or {} for it in page.events if it.version <= row.version]
    return str(ends[-1].get("text", "")) if ends else ""


async def _briefing(ctx: RequestContext, row: SessionRow) -> list[str]:
    """Return the session's briefing, if the agent had received it by `row.version`."""
    asked = {"session_id": row.id, "types": ["session.briefed"], "page_size": 1}
    told = (await ctx.call(LIST_EVENTS, **asked)).events
    if not told or told[0].version > row.version:
        return []
    return (await ctx.call(GET_BRIEFING, session_id=row.id)).briefing.texts


async def _children(ctx: RequestContext, row: SessionRow) -> list[SessionRow]:
    """List child sessions without waiting for the read model, so the page opens while it lags."""
    with suppress(errors.PermissionDenied, errors.ProjectionBehind, errors.StreamParked):
        page = await ctx.call(
            LIST_SESSIONS,
            token="",
            parent_id=row.id,
            owner=row.owner,
            kinds=get_args(Kind),
            archived="include",
            page_size=limits.DEFAULT_PAGE_SIZE,
        )
        return page.sessions[::-1]
    return []


def _had_begun(child: SessionRow, row: SessionRow, now: SessionRow) -> bool:
    """Whether to list a child. Only subagents that began after the shown version are hidden."""
    return child.kind != "subagent" or row is now or child.created_at <= row.updated_at
