"""The client for code that is not async. It may be shared between threads, and across a fork."""

import os
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, Self, TypeVar

from minutebook.client.asynchronous import AsyncClient
from minutebook.client.generated.blocking_methods import BlockingMethods
from minutebook.client.output import AsyncOutput

T = TypeVar("T")


class Output:
    """The blocking form of `AsyncOutput`."""

    def __init__(self, client: "Client", output: AsyncOutput) -> None:
        self.message_id = output.message_id
        self.stop_reason: str | None = None
        self._client = client
        self._output = output

    def write(self, text: str, *, reasoning: bool = False) -> None:
        self._client._run(self._output.write(text, reasoning=reasoning))


class Client(BlockingMethods):
    """The blocking client, with the same arguments and methods as `AsyncClient`."""

    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        latest: bool = False,
        timeout_seconds: float = 60.0,
    ) -> None:
        super().__init__(
            AsyncClient(server, token, home=home, latest=latest, timeout_seconds=timeout_seconds)
        )
        self.settings = self._client.settings

    @contextmanager
    def stream_output(
        self, session_id: str, *, message_id: str | None = None, model: str | None = None
    ) -> Iterator[Output]:
        """A context manager in which to `write` an assistant message piece by piece."""
        output = self._client.stream_output(session_id, message_id=message_id, model=model)
        writer, failure = Output(self, output), None
        try:
            yield writer
        except BaseException as error:
            failure = error
            raise
        finally:
            output.stop_reason = writer.stop_reason
            self._run(output.__aexit__(None, failure, None))

    def submit(self, work: Callable[[AsyncClient], Coroutine[Any, Any, T]]) -> Future[T]:
        """Starts `work(async_client)` on this client's own loop, in the order of the calls."""
        return self._start(work(self._client))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
