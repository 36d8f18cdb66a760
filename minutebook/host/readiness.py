"""Whether a server can do the work of its roles."""

import asyncio

from minutebook.domain.errors import MinutebookError
from minutebook.host.settings import Settings
from minutebook.host.stack import Stack

_CHECK_EVERY_SECONDS = 1.0


class Readiness:
    """A gateway stays ready without Kafka, since its commands and watches go on."""

    def __init__(self, stack: Stack, settings: Settings) -> None:
        self._stack = stack
        self._needs_kafka = "gateway" not in settings.roles
        self._of_store: list[str] = []

    def problems(self) -> list[str]:
        of_kafka = self._stack.kafka_problems() if self._needs_kafka else []
        return self._of_store + self._stack.problems() + of_kafka

    async def watch_store(self) -> None:
        while True:
            try:
                await asyncio.to_thread(self._stack.store.log.recorder.head)
                self._of_store = []
            except MinutebookError as error:
                self._of_store = [f"log: {error.code}"]
            await asyncio.sleep(_CHECK_EVERY_SECONDS)
