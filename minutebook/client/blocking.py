"""The client for code that is not async. It may be shared between threads, and across a fork."""

import asyncio
import functools
import os
import selectors
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from minutebook import process_forks
from minutebook.client.asynchronous import AsyncClient
from minutebook.client.items import Items
from minutebook.client.output import AsyncOutput
from minutebook.client.transport.connection import closed_error

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], Items[T]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    def iterate(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        pages = method(self._client, *args, **kwargs).pages

        async def next_page() -> Sequence[T] | None:
            return await anext(pages, None)

        # An abandoned `pages` is closed on its loop, by asyncio, once nothing refers to it.
        while (page := self._run(next_page())) is not None:
            yield from page

    functools.update_wrapper(iterate, method)
    return iterate


class _Selector(selectors.DefaultSelector):
    """A fork happens only while the loop waits here, when its thread holds no lock."""

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        process_forks.leave(threading.get_ident())
        try:
            return super().select(timeout)
        finally:
            process_forks.enter()


class _Loop(asyncio.SelectorEventLoop):
    """A fork waits for what it runs in other threads too."""

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        return super().run_in_executor(executor, process_forks.no_fork()(func), *args)


class _Running:
    """A client's loop, in a thread of its own until `closing` is set."""

    def __init__(self, client: AsyncClient) -> None:
        self.loop = _Loop(_Selector())
        self.closing = asyncio.Event()
        self.thread = threading.Thread(
            target=self._serve, args=[client], name="minutebook-client", daemon=True
        )
        self.thread.start()

    def _serve(self, client: AsyncClient) -> None:
        async def until_closed() -> None:
            async with client:
                await self.closing.wait()

        with process_forks.no_fork(), asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(until_closed())


class Output:
    """`AsyncOutput`, blocking."""

    def __init__(self, client: "Client", output: AsyncOutput) -> None:
        self.message_id = output.message_id
        self.stop_reason: str | None = None
        self._client = client
        self._output = output

    def write(self, text: str, *, reasoning: bool = False) -> None:
        self._client._run(self._output.write(text, reasoning=reasoning))


class Client:
    """Has the arguments and the methods of `AsyncClient`."""

    def __init__(
        self,
        server: str | None = None,
        token: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        latest: bool = False,
        timeout_seconds: float = 60.0,
    ) -> None:
        self._client = AsyncClient(
            server, token, home=home, latest=latest, timeout_seconds=timeout_seconds
        )
        self.settings = self._client.settings
        self._closed = False
        # Work handed to a loop that has just stopped would be waited for forever.
        self._submitting = threading.Lock()
        self._running: _Running | None = _Running(self._client)
        process_forks.in_child(self._leave_to_parent)

    create_session = _blocking(AsyncClient.create_session)
    append = _blocking(AsyncClient.append)
    begin_run = _blocking(AsyncClient.begin_run)
    end_run = _blocking(AsyncClient.end_run)
    update_session = _blocking(AsyncClient.update_session)
    fork_session = _blocking(AsyncClient.fork_session)
    clear_session = _blocking(AsyncClient.clear_session)
    delete_session = _blocking(AsyncClient.delete_session)
    get_session = _blocking(AsyncClient.get_session)
    list_sessions = _blocking(AsyncClient.list_sessions)
    sessions = _iterating(AsyncClient.sessions)
    transcript_page = _blocking(AsyncClient.transcript_page)
    transcript = _iterating(AsyncClient.transcript)
    search_page = _blocking(AsyncClient.search_page)
    search = _iterating(AsyncClient.search)
    usage_page = _blocking(AsyncClient.usage_page)
    usage = _iterating(AsyncClient.usage)
    events = _iterating(AsyncClient.events)
    read_log = _blocking(AsyncClient.read_log)
    watch = _iterating(AsyncClient.watch)
    sources = _blocking(AsyncClient.sources)
    read_source = _iterating(AsyncClient.read_source)
    read_blob = _iterating(AsyncClient.read_blob)
    server_info = _blocking(AsyncClient.server_info)
    components = _blocking(AsyncClient.components)
    reload = _blocking(AsyncClient.reload)
    report_reload = _blocking(AsyncClient.report_reload)
    identity = _blocking(AsyncClient.identity)
    create_token = _blocking(AsyncClient.create_token)
    revoke_token = _blocking(AsyncClient.revoke_token)
    tokens = _iterating(AsyncClient.tokens)
    principals = _iterating(AsyncClient.principals)
    checkpoint = _blocking(AsyncClient.checkpoint)
    inclusion_proof = _blocking(AsyncClient.inclusion_proof)
    consistency_proof = _blocking(AsyncClient.consistency_proof)
    export_bundle = _blocking(AsyncClient.export_bundle)
    erase_session = _blocking(AsyncClient.erase_session)
    redact = _blocking(AsyncClient.redact)
    erase_person = _blocking(AsyncClient.erase_person)
    erasure = _blocking(AsyncClient.erasure)
    place_hold = _blocking(AsyncClient.place_hold)
    release_hold = _blocking(AsyncClient.release_hold)
    erasures = _iterating(AsyncClient.erasures)
    verify_log = _blocking(AsyncClient.verify_log)
    holds = _iterating(AsyncClient.holds)
    plan_cleanup = _blocking(AsyncClient.plan_cleanup)
    start_cleanup = _blocking(AsyncClient.start_cleanup)
    cleanup = _blocking(AsyncClient.cleanup)
    cancel_cleanup = _blocking(AsyncClient.cancel_cleanup)
    whole_messages = _blocking(AsyncClient.whole_messages)
    original_bytes = _blocking(AsyncClient.original_bytes)
    prompt = _blocking(AsyncClient.prompt)
    steer = _blocking(AsyncClient.steer)
    retract_steer = _blocking(AsyncClient.retract_steer)
    cancel_run = _blocking(AsyncClient.cancel_run)
    configure_session = _blocking(AsyncClient.configure_session)
    compact_session = _blocking(AsyncClient.compact_session)
    retry_run = _blocking(AsyncClient.retry_run)
    close_session = _blocking(AsyncClient.close_session)
    answer = _blocking(AsyncClient.answer)
    harnesses = _blocking(AsyncClient.harnesses)
    offer = _blocking(AsyncClient.offer)
    claim_run = _blocking(AsyncClient.claim_run)
    poll_run = _blocking(AsyncClient.poll_run)
    finish_turn = _blocking(AsyncClient.finish_turn)
    create_schedule = _blocking(AsyncClient.create_schedule)
    update_schedule = _blocking(AsyncClient.update_schedule)
    pause_schedule = _blocking(AsyncClient.pause_schedule)
    resume_schedule = _blocking(AsyncClient.resume_schedule)
    delete_schedule = _blocking(AsyncClient.delete_schedule)
    fire_schedule = _blocking(AsyncClient.fire_schedule)
    get_schedule = _blocking(AsyncClient.get_schedule)
    get_fire = _blocking(AsyncClient.get_fire)
    preview_schedule = _blocking(AsyncClient.preview_schedule)
    follow = _iterating(AsyncClient.follow)
    interactions = _iterating(AsyncClient.interactions)
    schedules = _iterating(AsyncClient.schedules)
    fires = _iterating(AsyncClient.fires)
    diff_sessions = _blocking(AsyncClient.diff_sessions)
    session_tree = _blocking(AsyncClient.session_tree)
    replay = _blocking(AsyncClient.replay)
    debug = _blocking(AsyncClient.debug)
    query_projection = _iterating(AsyncClient.query_projection)
    erase_proposal = _blocking(AsyncClient.erase_proposal)
    erase_memory = _blocking(AsyncClient.erase_memory)
    erase_service = _blocking(AsyncClient.erase_service)
    propose = _blocking(AsyncClient.propose)
    propose_plan = _blocking(AsyncClient.propose_plan)
    plan_consolidation = _blocking(AsyncClient.plan_consolidation)
    decide_proposal = _blocking(AsyncClient.decide_proposal)
    get_proposal = _blocking(AsyncClient.get_proposal)
    proposals = _iterating(AsyncClient.proposals)
    review_policy = _blocking(AsyncClient.review_policy)
    set_review_policy = _blocking(AsyncClient.set_review_policy)
    reflect = _blocking(AsyncClient.reflect)
    reflect_on_memory = _blocking(AsyncClient.reflect_on_memory)
    retry_attempt = _blocking(AsyncClient.retry_attempt)
    abandon_attempt = _blocking(AsyncClient.abandon_attempt)
    get_attempt = _blocking(AsyncClient.get_attempt)
    attempts = _iterating(AsyncClient.attempts)
    get_memory = _blocking(AsyncClient.get_memory)
    memory = _iterating(AsyncClient.memory)
    memory_history = _iterating(AsyncClient.memory_history)
    memory_diff = _blocking(AsyncClient.memory_diff)
    memory_changes = _blocking(AsyncClient.memory_changes)
    explain_memory = _iterating(AsyncClient.explain_memory)
    archive_memory = _blocking(AsyncClient.archive_memory)
    roll_back_memory = _blocking(AsyncClient.roll_back_memory)
    brief_session = _blocking(AsyncClient.brief_session)
    briefing = _blocking(AsyncClient.briefing)
    create_service = _blocking(AsyncClient.create_service)
    update_service = _blocking(AsyncClient.update_service)
    refresh_service = _blocking(AsyncClient.refresh_service)
    rotate_secret = _blocking(AsyncClient.rotate_secret)
    close_webhook = _blocking(AsyncClient.close_webhook)
    delete_service = _blocking(AsyncClient.delete_service)
    get_service = _blocking(AsyncClient.get_service)
    services = _iterating(AsyncClient.services)
    send_message = _blocking(AsyncClient.send_message)
    get_reply = _blocking(AsyncClient.get_reply)

    @contextmanager
    def stream_output(
        self, session_id: str, *, message_id: str | None = None, model: str | None = None
    ) -> Iterator[Output]:
        """A block in which to `write` an assistant message piece by piece."""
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

    def close(self) -> None:
        """Calls that other threads still have under way fail with `misconfigured`."""
        with self._submitting:
            if (running := self._running) and not self._closed:
                running.loop.call_soon_threadsafe(running.closing.set)
            self._closed = True
        if running:
            running.thread.join()

    def _leave_to_parent(self) -> None:
        """A child starts a loop of its own, if it ever makes a call."""
        process_forks.abandon(self._running)
        self._running, self._submitting = None, threading.Lock()

    def _start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._submitting:
            if self._closed:
                work.close()
                raise closed_error()
            self._running = self._running or _Running(self._client)
            return asyncio.run_coroutine_threadsafe(work, self._running.loop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._start(work)
        try:
            return future.result()
        except CancelledError:
            raise closed_error() from None
        finally:
            future.cancel()
