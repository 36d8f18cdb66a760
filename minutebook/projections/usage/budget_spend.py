"""Works out what each budget's group or project has spent in each month."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

from minutebook.api.usage import GetUsage, UsageRow
from minutebook.domain import limits
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session.project_names import short_name
from minutebook.domain.spend.budgets import Budget, MonthSpend
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.owner_filter import StoredNames
from minutebook.projections.usage.prices import Prices
from minutebook.projections.usage.query import report
from minutebook.store.log.event_log import Log


def budget_spend(
    model: Reader, log: Log, prices: Prices, tenant: str, budgets: Sequence[Budget]
) -> dict[str, dict[str, MonthSpend]]:
    """Returns the spend by budget id and month. Budgets of one kind and zone share one report."""
    # Without content, rows have aliases, which also match the spend of deleted sessions.
    scope = OwnerScope(tenant, None, sees_content=False)
    names = StoredNames(log, scope)
    alike = defaultdict(list)
    for budget in budgets:
        for kind, timezone in {(it.kind, it.timezone) for it in budget.terms}:
            alike[kind, timezone].append(budget)

    def rows(query: GetUsage) -> Iterator[UsageRow]:
        yield from (page := report(model, log, prices, scope, query)).rows
        while token := page.next_page_token:
            page = report(model, log, prices, scope, query.changed({"page_token": token}))
            yield from page.rows

    found: dict[str, dict[str, MonthSpend]] = {budget.id: {} for budget in budgets}
    for (kind, timezone), some in alike.items():
        named = {
            stored: it
            for it in some
            for stored in ([it.terms[0].name] if kind == "group" else names.name(it.terms[0].name))
        }
        since, size = min(it.terms[0].since for it in some), limits.USAGE_PAGE_ROWS.value
        query = GetUsage(by=["month", kind], since=f"{since}-01", timezone=timezone, page_size=size)
        for row in rows(query):
            name, month = getattr(row, kind) or "", row.month or ""
            both = {name, short_name(name)} if kind == "project" else {name}
            for own in filter(None, map(named.get, both)):
                if not ((terms := own.terms_in(month)) and terms.timezone == timezone):
                    continue
                so_far = found[own.id].get(month, MonthSpend())
                spend = sum(Decimal(str(it or 0)) for it in (so_far.spend_usd, row.spend_usd))
                unpriced = min(so_far.unpriced_tokens + row.unpriced_tokens, 2**63 - 1)
                unreported = so_far.unreported_responses + row.unreported_responses
                found[own.id][month] = MonthSpend(float(spend), unpriced, unreported)
    return found
