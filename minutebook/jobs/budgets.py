"""The loop that raises budgets' thresholds. Any number of processes may run it at once."""

import asyncio
import logging
import time
from collections import defaultdict

from minutebook.dispatch.budget_checks import check_budgets
from minutebook.dispatch.context import Backend
from minutebook.domain.errors import MinutebookError
from minutebook.domain.failures import failure_log_fields
from minutebook.store.lookups.budgets import budgets

EVERY_SECONDS, _AFTER_FAILURE_SECONDS = 2.0, 10
_REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS = 20, 60
_logger = logging.getLogger("minutebook")


async def watch_budgets(backend: Backend) -> None:
    """Checks every budget whenever the log has grown, using a small share of the time."""
    checked, took = 0, 0.0
    while True:
        rest = min(took * _REST_PER_SECOND_OF_WORK, _LONGEST_REST_SECONDS)
        await asyncio.sleep(max(rest, EVERY_SECONDS))
        began = time.monotonic()
        try:
            if (head := await asyncio.to_thread(backend.log.rows.last_position)) != checked:
                await _check_all(backend)
                checked = head
            took = time.monotonic() - began
        except Exception as error:
            _logger.warning("budgets_postponed", extra=failure_log_fields(error))
            await asyncio.sleep(_AFTER_FAILURE_SECONDS)


async def _check_all(backend: Backend) -> None:
    """One tenant's failure, such as a parked stream, does not stop the checks of the others."""
    by_tenant, failures = defaultdict(list), []
    for budget in await asyncio.to_thread(budgets, backend.log, None):
        by_tenant[budget.tenant].append(budget)
    for tenant, own in by_tenant.items():
        try:
            await check_budgets(backend, tenant, own)
        except MinutebookError as error:
            failures.append(error)
    if failures:
        raise failures[0]
