"""Loads budgets from the log, so the answer is never behind it."""

import uuid
from itertools import groupby

from minutebook.domain.spend import budgets as b
from minutebook.store.log.event_log import Log

_NAMESPACE = uuid.UUID("9c1f6b52-7e0d-4a38-b6f1-3d5a8e2c4f70")
_TYPES = (b.BudgetSet.type, b.BudgetRemoved.type, b.ThresholdReached.type)


def budget_id(tenant: str, kind: b.BudgetKind, name: str) -> str:
    return str(uuid.uuid5(_NAMESPACE, f"{len(tenant)}:{tenant}{kind}:{name}"))


def budget_ids(log: Log, tenant: str | None) -> list[str]:
    """The ids of a tenant's budgets, or with None, of every tenant's."""
    after, before = ("", "~") if tenant is None else (f"{tenant} ", f"{tenant} ~")
    return [id_ for _, id_ in log.claims.in_scope(b.BUDGETS, after=after, before=before)]


def budgets(log: Log, tenant: str | None) -> list[b.Budget]:
    """It takes the same few queries for any number of budgets."""
    if not (ids := budget_ids(log, tenant)):
        return []
    events = [event for type_ in _TYPES for event in log.of_type(ids, type_)]
    events.sort(key=lambda event: (event.stream_id, event.version))
    folded = (b.Budget.folded(own) for _, own in groupby(events, key=lambda it: it.stream_id))
    return [it for it in folded if it and it.terms and tenant in (None, it.tenant)]


def budget(log: Log, id_: str) -> b.Budget | None:
    return b.Budget.folded(log.stream(id_, sealed=False))
