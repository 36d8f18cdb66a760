"""The usage page: tokens and spend over time, and by model, project, harness, tool and owner."""

from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any

from starlette.responses import Response

from minutebook.api.paging import every_page
from minutebook.api.usage import GET_USAGE, UsageRow
from minutebook.domain import limits
from minutebook.gateways.console import charts
from minutebook.gateways.console.request_context import RequestContext

_RANGES = {7: "7 days", 30: "30 days", 90: "90 days", 0: "All time"}
_MOST_DAYS = 36_500
_MOST_PAGES = 25
_RANKED = 8


async def show(ctx: RequestContext) -> Response:
    days, today = min(ctx.number("days") or 0, _MOST_DAYS), datetime.now(UTC).date()
    since = today - timedelta(days - 1) if days else None
    asked = {"owner": ctx.owner, "since": since and since.isoformat()}
    total = (await ctx.call(GET_USAGE, **asked)).total
    rankings = ["model", "project", "harness", "tool", *["owner"] * bool(ctx.owner)]
    found = {by: await _rows(ctx, by, asked) for by in ("day", *rankings)}
    daily = {date.fromisoformat(row.day): row for row in found.pop("day") if row.day}
    span = (since, today) if since else (min(daily, default=today), max(daily, default=today))
    return await ctx.page(
        "usage",
        ranges=_RANGES,
        days=days,
        total=total,
        tokens=charts.columns(daily, *span, charts.TOKENS) if daily else None,
        spend=charts.columns(daily, *span, charts.SPEND) if total.spend_usd else None,
        rankings={by: charts.ranking(rows, by, _RANKED) for by, rows in found.items()},
        partial=max(map(len, [daily, *found.values()])) >= _MOST_PAGES * limits.PAGE_ROWS.value,
    )


async def _rows(ctx: RequestContext, by: str, asked: dict[str, Any]) -> list[UsageRow]:
    rows: list[UsageRow] = []
    size = limits.PAGE_ROWS.value
    ask = partial(ctx.call, GET_USAGE, **asked, by=[by], page_size=size)
    async for page in every_page(lambda token: ask(page_token=token)):
        rows += page.rows
        if len(rows) >= _MOST_PAGES * size:
            break
    return rows
