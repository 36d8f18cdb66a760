"""Handlers for the minimum retention, and for the cleanups that delete what has expired."""

from asyncio import to_thread

from minutebook.api import retention as api
from minutebook.commands.privacy import minimum_retention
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


@handles(api.SET_MINIMUM_RETENTION)
async def set_minimum(context: Context, command: api.SetMinimumRetention) -> api.MinimumRetention:
    await minimum_retention.set_days(
        context.log, context.backend.committer, context.caller, command.days
    )
    return await to_thread(minimum_retention.described, context.log, context.caller.tenant)


@handles(api.GET_MINIMUM_RETENTION)
def get_minimum(context: Context, _query: api.GetMinimumRetention) -> api.MinimumRetention:
    return minimum_retention.described(context.log, context.scope.tenant)
