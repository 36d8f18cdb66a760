"""The client's methods for a server's components."""

from collections.abc import Sequence

from minutebook.api import methods
from minutebook.api import operations as m
from minutebook.client.calls.base import Calls


class OperatingCalls(Calls):
    async def components(self) -> m.Components:
        """The parts of the process that answers, and how each is doing."""
        return await self._call(methods.LIST_COMPONENTS)

    async def reload(self) -> m.Changes:
        """Have the process that answers read its configuration again. A refusal changes nothing."""
        return await self._call(methods.RELOAD)

    async def report_reload(
        self,
        process: str,
        generation: int,
        *,
        started: Sequence[str] = (),
        stopped: Sequence[str] = (),
        refused: str | None = None,
    ) -> None:
        """For a runner, which has no other way to record its own reloads."""
        changes = {"generation": generation, "started": started, "stopped": stopped}
        await self._call(methods.REPORT_RELOAD, process=process, refused=refused, **changes)
