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
    """Lists why a process is not ready. A gateway can be ready without Kafka."""

    def __init__(self, stack: Stack, settings: Settings) -> None:
        self._stack = stack
        self._is_gateway = "gateway" in settings.roles
        self._of_store: list[str] = []
        self._refusal: SigningRefused | None = None

    def alarms(self) -> list[dict[str, object]]:
        """The signer's refusal, whichever process it came from. Probes need no credential."""
        if not (refusal := self._refusal):
            return []
        return [{"code": refusal.code, **{name: int(at) for name, at in refusal.details.items()}}]

    def problems(self) -> list[str]:
        problems = self._of_store + self._stack.problems()
        # A gateway stays ready when Kafka, the signer or the ledger fails. Reporting it unready
        # would take it out of service, and clients could then no longer record sessions.
        if self._is_gateway:
            return problems
        problems += self._stack.kafka_problems()
        if (signer := self._stack.signer) and isinstance(failure := signer.failure, _LASTING):
            problems.append(f"signer: {failure.code}")
        if isinstance(ledger_failure := self._stack.ledger.failure, _UNWRITABLE):
            problems.append(f"ledger: {ledger_failure.code}")
        return problems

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
        with suppress(MinutebookError, OSError):
            self._refusal = self._stack.api.backend.proofs.refusal()
        with suppress(MinutebookError):
            if store.log.database.waits_for_standby():
                problems.append("log: commits wait for a synchronous standby")
        return problems
