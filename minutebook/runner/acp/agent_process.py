"""Runs an agent's process and speaks JSON-RPC with it. A failing agent raises `AgentFailed`."""

import asyncio
import json
import os
import signal
import socket
import sys
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple, cast

from minutebook.domain import limits
from minutebook.runner.acp import frames
from minutebook.runner.acp.frames import Frame, Json
from minutebook.runner.tasks import cancel_and_wait

_PROCESS_GUARD = [sys.executable, "-I", "-S", str(Path(__file__).with_name("process_guard.py"))]
_KEPT_STDERR_BYTES = 2000
_PIPE_BYTES = 64 * limits.KIB
_EXIT_SECONDS = 2
_PROCESS_GUARD_SECONDS = 5
_LINES_A_TURN = 64
_METHOD_NOT_FOUND = -32601


class AgentFailed(Exception):
    """The run cannot continue. The message may quote the agent, so treat it as session content."""

    def __init__(self, stop_reason: str, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.stop_reason = stop_reason
        self.retryable = retryable


class AgentRefused(AgentFailed):
    """The agent answered a request with an error, and is still running."""


class Launch(NamedTuple):
    command: Sequence[str]
    env: Mapping[str, str]
    folder: Path
    is_wrapped: bool = False
    """Whether the command starts a sandbox process that remains the agent's parent."""


class Agent:
    def __init__(self, listener: Callable[[Frame], Awaitable[None]]) -> None:
        """Each request and notification is passed to `listener`, and reading waits for it."""
        self.failure: Exception | None = None
        self.heard_at = time.monotonic()
        self._listener = listener
        self._process: asyncio.subprocess.Process | None = None
        self._lifeline: socket.socket | None = None
        self._group = 0
        self._readers: list[asyncio.Task[None]] = []
        self._stopping: asyncio.Task[None] | None = None
        self._ids = count(1)
        self._answers: dict[object, asyncio.Future[Frame | None]] = {}
        self._stderr = b""
        self._bytes = self._lines = self._strays = 0

    async def start(self, launch: Launch) -> None:
        theirs, self._lifeline = socket.socketpair()
        try:
            self._process = await asyncio.create_subprocess_exec(
                *_PROCESS_GUARD,
                str(theirs.fileno()),
                "wrapped" if launch.is_wrapped else "bare",
                *launch.command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
                cwd=launch.folder,
                env=launch.env,
                pass_fds=[theirs.fileno()],
                # Start a new Unix session, so that Ctrl-C reaches the runner and not its agents.
                start_new_session=True,
                limit=limits.FRAME_BYTES.value,
            )
        except (OSError, ValueError) as error:
            raise AgentFailed("agent_exited", f"The agent cannot be started: {error}") from None
        finally:
            theirs.close()
        output, noise = cast(
            list[asyncio.StreamReader], [self._process.stdout, self._process.stderr]
        )
        reading = (self._read(self._process, output), self._read_stderr(noise))
        self._readers = [asyncio.create_task(each) for each in reading]

    @property
    def is_stopped(self) -> bool:
        """Whether the runner stopped the agent, as opposed to the agent failing."""
        return self._stopping is not None

    @property
    def last_words(self) -> str:
        """The end of the process's standard error."""
        return self._stderr.decode(errors="replace").strip()

    def renew_allowance(self) -> None:
        self._bytes = self._lines = self._strays = 0

    async def call(self, method: str, params: Json, seconds: float | None = None) -> Json:
        id_ = next(self._ids)
        self._answers[id_] = answer = asyncio.get_running_loop().create_future()
        self.heard_at = time.monotonic()
        self._send({"id": id_, "method": method, "params": params})
        try:
            async with asyncio.timeout(seconds):
                response = None if self.failure else await answer
        except TimeoutError:
            raise self.failed("agent_hung", f"did not answer {method} in {seconds:g} s") from None
        finally:
            del self._answers[id_]
        if response is None:
            raise cast(Exception, self.failure)
        if (error := response.body.get("error")) is not None:
            raise AgentRefused("agent_error", f"{method} failed: {frames.error_text(error)}")
        return frames.fields(response.body.get("result"))

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def reply(self, request: Frame, result: Json) -> None:
        self._send({"id": request.id, "result": result})

    def refuse(self, request: Frame) -> None:
        error = {"code": _METHOD_NOT_FOUND, "message": "Method not found"}
        self._send({"id": request.id, "error": error})

    def failed(self, stop_reason: str, what: str) -> AgentFailed:
        return AgentFailed(stop_reason, f"The agent {what}.\n{self.last_words}".strip())

    async def hang_up(self, seconds: float | None) -> int | None:
        """Close stdin, give the agent `seconds` to exit, stop it, and return its exit status."""
        if process := self._process:
            cast(asyncio.StreamWriter, process.stdin).close()
            await asyncio.wait(self._readers, timeout=seconds)
        await self.stop()
        return process.returncode if process else None

    async def stop(self) -> None:
        """Stop the agent, and wait until it and every process that it started have exited."""
        self._stopping = self._stopping or asyncio.create_task(self._stop())
        await asyncio.shield(self._stopping)

    async def _stop(self) -> None:
        self._fail(AgentFailed("agent_exited", "The agent was stopped."))
        await cancel_and_wait(*self._readers)
        if process := self._process:
            cast(asyncio.StreamWriter, process.stdin).close()
            pipes = filter(None, (process.stdout, process.stderr))
            gone = asyncio.gather(*map(_discard, pipes), process.wait())
            await asyncio.wait([gone], timeout=_PROCESS_GUARD_SECONDS)
            if self._group and not gone.done():  # The process guard was killed or is stuck.
                with suppress(OSError):
                    os.killpg(self._group, signal.SIGKILL)
            with suppress(TimeoutError):
                await asyncio.wait_for(gone, _EXIT_SECONDS)

    def _send(self, body: Json) -> None:
        # Do not wait for the write. If the agent stops reading, the silence timeout catches it.
        if self._process and (pipe := self._process.stdin) and not pipe.is_closing():
            pipe.write(json.dumps({"jsonrpc": "2.0", **body}).encode() + b"\n")

    def _fail(self, failure: Exception) -> None:
        self.failure = self.failure or failure
        if self._lifeline is not None:
            with self._lifeline, suppress(OSError, ValueError):
                self._group = int(self._lifeline.recv(32, socket.MSG_DONTWAIT))
            self._lifeline = None
        for answer in self._answers.values():
            if not answer.done():
                answer.set_result(None)

    async def _read(self, process: asyncio.subprocess.Process, pipe: asyncio.StreamReader) -> None:
        try:
            while not self.failure and (line := await self._line(pipe)):
                await self._take(line)
            with suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), _EXIT_SECONDS)
            status = process.returncode
            how = "closed its output" if status is None else f"exited with status {status}"
            raise self.failed("agent_exited", how)
        except Exception as error:
            self._fail(error)

    async def _line(self, pipe: asyncio.StreamReader) -> bytes:
        try:
            line = await pipe.readline()
        except ValueError:
            raise self._flooded(limits.FRAME_BYTES) from None
        self._bytes += len(line)
        self._lines += 1
        for limit, amount in (limits.AGENT_BYTES, self._bytes), (limits.AGENT_FRAMES, self._lines):
            if amount > limit.value:
                raise self._flooded(limit)
        if self._lines % _LINES_A_TURN == 0:
            await asyncio.sleep(0)  # Let other tasks run: readline() may never yield.
        return line

    async def _take(self, line: bytes) -> None:
        if not line.strip():
            return
        if (frame := frames.parse(line)) is None:
            self._strays += 1
            if self._strays > limits.STRAY_LINES.value:
                sample = line[:200].decode(errors="replace").strip()
                raise self.failed(
                    "agent_garbled", f"prints something that is not ACP, such as {sample!r}"
                )
            await self._listener(Frame(line, {"method": "stray_line"}))
            return
        self.heard_at = time.monotonic()
        if frame.method:
            await self._listener(frame)
        elif (answer := self._answers.get(frame.id)) and not answer.done():
            answer.set_result(frame)

    async def _read_stderr(self, pipe: asyncio.StreamReader) -> None:
        while data := await pipe.read(_PIPE_BYTES):
            self._stderr = (self._stderr + data)[-_KEPT_STDERR_BYTES:]
            self._bytes += len(data)
            if self._bytes > limits.AGENT_BYTES.value:
                self._fail(self._flooded(limits.AGENT_BYTES))

    def _flooded(self, limit: limits.Limit) -> AgentFailed:
        return AgentFailed(
            "agent_flooded", f"The agent exceeded the limit {limit.name} ({limit.value:,})."
        )


async def _discard(pipe: asyncio.StreamReader) -> None:
    while await pipe.read(_PIPE_BYTES):
        pass
