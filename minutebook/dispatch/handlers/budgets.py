"""Handlers that set, remove and list budgets."""

from asyncio import to_thread

from minutebook.api import budgets as api
from minutebook.dispatch.budget_checks import check_budgets
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain.spend.budgets import MonthSpend
from minutebook.store.lookups.budgets import budgets


@handles(api.SET_BUDGET)
async def set_budget(context: Context, command: api.SetBudget) -> api.BudgetChange:
    return await context.backend.budgets.set(context.caller, command)


@handles(api.REMOVE_BUDGET)
async def remove_budget(context: Context, command: api.RemoveBudget) -> api.BudgetChange:
    return await context.backend.budgets.remove(context.caller, command)


@handles(api.LIST_BUDGETS)
async def list_budgets(context: Context, query: api.ListBudgets) -> api.BudgetList:
    log, tenant = context.log, context.scope.tenant
    await context.read_model("usage", query)
    spend = await check_budgets(context.backend, tenant, await to_thread(budgets, log, tenant))
    rows = []
    for budget in await to_thread(budgets, log, tenant):
        month = query.month or budget.month_at(log.now())
        if budget.id in spend and (terms := budget.terms_in(month)):
            rows.append(
                api.BudgetRow(
                    id=budget.id,
                    month=month,
                    reached=budget.reached_in(month),
                    **terms.model_dump(exclude={"since"}),
                    **spend[budget.id].get(month, MonthSpend())._asdict(),
                )
            )
    return api.BudgetList(budgets=sorted(rows, key=lambda row: (row.kind, row.name)))
