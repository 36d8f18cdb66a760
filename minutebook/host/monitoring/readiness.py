"""Whether a server can do the work of its roles."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from minutebook.domain.errors import (
    MinutebookError,
    Misconfigured,
    SigningKeyUnavailable,
    SigningRefused,
    StorageFull,
)
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import Stack

_CHECK_EVERY_SECONDS = 1.0
_ANSWER_SECONDS = 5.0
_LASTING = (SigningRefused, SigningKeyUnavailable)
_UNWRITABLE = (Misconfigured, StorageFull)


class Readiness:
    """Lists why a process is not ready. A gateway needs no Kafka for commands and watches."""

    def __init__(self, stack: Stack, settings: Settings) -> None:
        self._stack = stack
        self._background = "gateway" not in settings.roles
        self._of_store: list[str] = []

    def problems(self) -> list[str]:
        of_kafka = self._stack.kafka_problems() if self._background else []
        failure = self._stack.signer.failure if self._stack.signer else None
        # A signer failure leaves a gateway ready, because taking it out would also stop recording.
        of_signer = (
            [f"signer: {failure.code}"]
            if isinstance(failure, _LASTING) and self._background
            else []
        )
        unkept = self._stack.ledger.failure if self._background else None
        of_ledger = [f"ledger: {unkept.code}"] if isinstance(unkept, _UNWRITABLE) else []
        return self._of_store + self._stack.problems() + of_kafka + of_signer + of_ledger

    async def watch_store(self) -> None:
        # Use a dedicated thread: waiting in a busy shared pool would look like a database outage.
        thread = ThreadPoolExecutor(1, thread_name_prefix="minutebook-readiness")
        try:
            while True:
                asking = asyncio.wrap_future(thread.submit(self._ask_store))
                await asyncio.wait([asking], timeout=_ANSWER_SECONDS)
                if not asking.done():
                    self._of_store = ["store: no answer"]
                self._of_store = await asking
                await asyncio.sleep(_CHECK_EVERY_SECONDS)
        finally:
            thread.shutdown(wait=False)

    def _ask_store(self) -> list[str]:
        store, problems = self._stack.store, []
        checks: dict[str, Callable[[], object]] = {"log": store.log.rows.head}
        if store.builders and store.views is not store.log.database:
            checks["views"] = lambda: store.views.rows("SELECT 1")
        for name, check in checks.items():
            try:
                check()
            except MinutebookError as error:
                problems.append(f"{name}: {error.code}")
        with suppress(MinutebookError):
            if store.log.database.waits_for_standby():
                problems.append("log: commits wait for a synchronous standby")
        return problems
