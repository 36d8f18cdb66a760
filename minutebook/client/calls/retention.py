"""The client's methods for retention."""

from minutebook.api import methods
from minutebook.api import retention as m
from minutebook.client.calls.base import Calls


class RetentionCalls(Calls):
    async def plan_cleanup(self) -> m.CleanupPlan:
        """What the retention policy would delete in the tenant. Nothing is changed."""
        return await self._call(methods.PLAN_CLEANUP)

    async def start_cleanup(self, plan_token: str) -> m.Cleanup:
        """Begin a plan. If anything that it was made from has changed, it is `plan_stale`."""
        return (await self._call(methods.START_CLEANUP, plan_token=plan_token)).cleanup

    async def cleanup(self, cleanup_id: str) -> m.Cleanup:
        """A cleanup as it stands."""
        return (await self._call(methods.GET_CLEANUP, id=cleanup_id)).cleanup

    async def cancel_cleanup(self, cleanup_id: str) -> m.Cleanup:
        """Stop a cleanup. What it has deleted stays deleted."""
        return (await self._call(methods.CANCEL_CLEANUP, id=cleanup_id)).cleanup
