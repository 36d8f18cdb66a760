"""Sets and removes budgets, and records the thresholds that they reach.

Every event goes into the budget's own stream, at the version that its rule saw. If two servers
notice one threshold, only one of them commits, and the other then finds nothing left to record.
"""

from collections.abc import Mapping
from dataclasses import replace

from minutebook.api import budgets as api
from minutebook.commands.executor import Executor
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.spend import budgets as b
from minutebook.store.log.event_log import Log
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups import budgets as stored

_ACTOR = "policy:budget"
_THRESHOLDS = [50, 80, 100]


class Budgets:
    def __init__(self, log: Log, executor: Executor) -> None:
        self._log = log
        self._executor = executor

    async def set(self, caller: Caller, command: api.SetBudget) -> api.BudgetChange:
        kind, name = _subject(command)
        id_ = stored.budget_id(caller.tenant, kind, name)

        def decide() -> UnitOfWork:
            budget = stored.budget(self._log, id_) or b.Budget(id_, caller.tenant, caller.owner)
            before = budget.terms[-1] if budget.terms else None
            timezone = command.timezone or (before.timezone if before else "UTC")
            thresholds = command.thresholds or (before.thresholds if before else _THRESHOLDS)
            this_month = b.month_at(self._log.now(), timezone)
            terms = b.BudgetSet(
                kind=kind,
                name=name,
                limit_usd=command.limit_usd,
                thresholds=sorted({*thresholds}),
                since=command.since or this_month,
                timezone=timezone,
            )
            pending = UnitOfWork(replace(caller, owner=budget.owner))
            if not before:
                limits.BUDGETS.check(len(stored.budget_ids(self._log, caller.tenant)) + 1)
                pending.conditions.claims.append((b.listing(caller.tenant, id_), id_))
            if terms != before:
                pending.note(terms, id_, budget.version + 1)
            return pending

        return api.BudgetChange(
            id=id_, recorded=bool(await self._executor.commit_with_retry(decide))
        )

    async def remove(self, caller: Caller, command: api.RemoveBudget) -> api.BudgetChange:
        kind, name = _subject(command)
        id_ = stored.budget_id(caller.tenant, kind, name)

        def decide() -> UnitOfWork:
            if (budget := stored.budget(self._log, id_)) is None:
                raise errors.InvalidArgument(f"{kind}: it has no budget.", field=kind)
            pending = UnitOfWork(replace(caller, owner=budget.owner))
            if budget.terms:
                pending.note(b.BudgetRemoved(kind=kind, name=name), id_, budget.version + 1)
                pending.exchange_claims(id_, {b.listing(caller.tenant, id_)}, set())
            return pending

        return api.BudgetChange(
            id=id_, recorded=bool(await self._executor.commit_with_retry(decide))
        )

    async def raise_thresholds(self, seen: b.Budget, spend: Mapping[str, b.MonthSpend]) -> None:
        """`spend` is by month, and was worked out for the terms that `seen` has."""

        def decide() -> UnitOfWork:
            pending = UnitOfWork(Caller(seen.tenant, seen.owner, _ACTOR))
            if (budget := stored.budget(self._log, seen.id)) and budget.terms == seen.terms:
                for version, facts in enumerate(budget.newly_reached(spend), budget.version + 1):
                    pending.note(facts, budget.id, version)
            return pending

        if any(seen.newly_reached(spend)):
            await self._executor.commit_with_retry(decide)


def _subject(command: api.RemoveBudget) -> tuple[b.BudgetKind, str]:
    if command.group and not command.project:
        return "group", command.group
    if command.project and not command.group:
        return "project", command.project
    raise errors.InvalidArgument("A budget needs exactly one of group and project.")
