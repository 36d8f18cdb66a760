"""Handlers for cleanups, which delete what a retention policy has expired."""

from minutebook.api import retention as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles


@handles(api.PLAN_CLEANUP)
async def plan_cleanup(context: Context, _query: api.PlanCleanup) -> api.CleanupPlan:
    return await context.backend.cleanups.plan(context.caller)


@handles(api.START_CLEANUP)
async def start_cleanup(context: Context, command: api.StartCleanup) -> api.CleanupResult:
    return await context.backend.cleanups.start(context.caller, command)


@handles(api.GET_CLEANUP)
async def get_cleanup(context: Context, query: api.GetCleanup) -> api.CleanupResult:
    return await context.backend.cleanups.get(context.caller, query)


@handles(api.CANCEL_CLEANUP)
async def cancel_cleanup(context: Context, command: api.CancelCleanup) -> api.CleanupResult:
    return await context.backend.cleanups.cancel(context.caller, command)
