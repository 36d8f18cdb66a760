"""Compares a tenant's budgets with its spend, and records the thresholds that have been reached."""

from asyncio import to_thread
from collections.abc import Sequence

from minutebook.dispatch.context import Backend
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.spend.budgets import Budget, MonthSpend
from minutebook.projections.usage.budget_spend import budget_spend


async def check_budgets(
    backend: Backend, tenant: str, budgets: Sequence[Budget]
) -> dict[str, dict[str, MonthSpend]]:
    """Returns the spend by budget id and month."""
    if not budgets:
        return {}
    # A model that is behind may lack a correction, and an event cannot be taken back.
    head = await to_thread(backend.log.rows.last_position)
    model = await backend.models["usage"].at(head, OwnerScope(tenant, None))
    spend = await to_thread(budget_spend, model, backend.log, backend.prices, tenant, budgets)
    for budget in budgets:
        await backend.budgets.raise_thresholds(budget, spend[budget.id])
    return spend
