"""The playback agent's ACP server, on stdio. It starts no process and uses no file or network."""

import asyncio
import json
import sys
import threading
import uuid
from collections.abc import Callable
from itertools import count

from minutebook import __version__
from minutebook.domain import limits
from minutebook.playback.player import Departure, Failure, Player
from minutebook.playback.recording import Recording
from minutebook.runner.acp.frames import Frame, Json, fields, parse

_NO_METHOD, _BAD_PARAMETERS, _FAILED = -32601, -32602, -32603
# The modes have no effect. They are offered so that playback can replace an agent in any mode.
_MODES = {
    "currentModeId": "default",
    "availableModes": [{"id": it, "name": it} for it in ("default", "plan", "accept_edits")],
}


class Agent:
    """Each session that a client opens plays the recording from its start."""

    def __init__(
        self, recording: Recording | None, speed: float, warn: Callable[[str], None]
    ) -> None:
        """Without a recording, the agent can be probed but refuses prompts."""
        self.departures = 0
        self._recording = recording
        self._speed = speed
        self._warn = warn
        self._players: dict[str, Player] = {}
        self._waiting: dict[int | str | None, asyncio.Future[Json]] = {}
        self._ids = count(1)
        self._shows_subagents = False

    async def serve(self) -> None:
        """Answer requests until standard input ends."""
        lines: asyncio.Queue[bytes] = asyncio.Queue()
        loop, answering = asyncio.get_running_loop(), set[asyncio.Task[None]]()

        def read() -> None:
            # Open a separate reader: Python cannot exit while a thread is blocked in sys.stdin.
            with open(sys.stdin.fileno(), "rb", closefd=False) as source:
                while line := source.readline(limits.FRAME_BYTES.value):
                    loop.call_soon_threadsafe(lines.put_nowait, line)
            loop.call_soon_threadsafe(lines.put_nowait, b"")

        threading.Thread(target=read, daemon=True).start()
        while line := await lines.get():
            if (frame := parse(line)) is None:
                continue
            if not frame.method:
                if waiting := self._waiting.pop(frame.id, None):
                    waiting.set_result(fields(frame.body.get("result")))
            elif frame.id is not None:
                answering.add(task := asyncio.create_task(self._answer(frame)))
                task.add_done_callback(answering.discard)
            elif frame.method == "session/cancel" and frame.session in self._players:
                self._players[frame.session].cancelled.set()
        await asyncio.sleep(0)

    async def _answer(self, frame: Frame) -> None:
        try:
            _send({"id": frame.id, **await self._outcome(frame)})
        except Failure as failure:
            error: Json = {"code": _FAILED, "message": str(failure)}
            if isinstance(failure, Departure):
                self.departures += 1
                self._warn(str(failure))
                error["data"] = failure.data
            _send({"id": frame.id, "error": error})

    async def _outcome(self, frame: Frame) -> Json:
        if frame.method == "initialize":
            client = fields(frame.params.get("clientCapabilities"))
            self._shows_subagents = client.get("subagents") is not None
            takes = dict.fromkeys(("image", "audio", "embeddedContext"), True)
            about = {"agentInfo": {"name": "minutebook-playback", "version": __version__}}
            able = {"agentCapabilities": {"promptCapabilities": takes}}
            return {"result": {"protocolVersion": 1, **able, **about}}
        if frame.method == "session/new":
            return {"result": {"sessionId": self._open(), "modes": _MODES}}
        if frame.method not in ("session/prompt", "session/set_mode"):
            return {"error": {"code": _NO_METHOD, "message": "There is no such method."}}
        if self._recording is None and frame.method == "session/prompt":
            raise Failure("Under a runner, playback can read its recording only during a run.")
        if (player := self._players.get(frame.session)) is None:
            return {"error": {"code": _BAD_PARAMETERS, "message": "There is no such session."}}
        if frame.method == "session/set_mode":
            return {"result": {}}
        return {"result": await player.prompt(frame.params.get("prompt"))}

    def _open(self) -> str:
        own = {"sessionId": str(uuid.uuid4())}

        def notify(update: Json) -> None:
            _update(own["sessionId"], update)

        async def request(method: str, params: Json) -> Json:
            answer: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
            self._waiting[number := next(self._ids)] = answer
            _send({"id": number, "method": method, "params": own | params})
            return await answer

        if self._recording:
            notify_in = _update if self._shows_subagents else None
            player = Player(self._recording, self._speed, notify, request, notify_in)
            self._players[own["sessionId"]] = player
        return own["sessionId"]


def _update(session_id: str, update: Json) -> None:
    _send({"method": "session/update", "params": {"sessionId": session_id, "update": update}})


def _send(body: Json) -> None:
    sys.stdout.buffer.write(json.dumps({"jsonrpc": "2.0", **body}).encode() + b"\n")
    sys.stdout.buffer.flush()
