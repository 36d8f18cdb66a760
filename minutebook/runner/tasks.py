import asyncio
from collections.abc import Coroutine
from typing import Any


async def cancel_and_wait(*given: asyncio.Task[Any] | None) -> None:
    """Cancel the tasks and wait until they have ended. Their exceptions are discarded."""
    for task in (tasks := [*filter(None, given)]):
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Finish `work` even if the caller is cancelled meanwhile."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise
