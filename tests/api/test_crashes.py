"""A real server that is killed, drained, joined by other processes, or left without space."""

import json
import resource
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from random import Random

import grpc
import pytest

from minutebook import Client, MinutebookError
from minutebook.api.events import WATCH
from minutebook.wire import protobuf
from tests.api.calls import refused, replayed, texts, user
from tests.processes import wait_until

KILLS = 3


def logged(server):
    return [json.loads(line)["event"] for line in server.log.read_text().splitlines()]


def survives(crashes, writer, watcher):
    """Appends from eight threads across the crashes, and checks the log and a watch of it."""
    sessions = [writer.create_session().id for _ in range(2)]
    acknowledged, frames, stop = [], [], threading.Event()

    def write(number):
        for serial in count():
            session, text = sessions[number % 2], f"{number}-{serial}"
            acknowledged.append((session, writer.append(session, user(text)).version, text))
            if stop.is_set():
                return

    def watch():
        for frame in watcher.watch():
            frames.append(frame)
            if frame.event and frame.event.type == "session.updated":
                return

    def progress():
        written, seen = len(acknowledged), len(frames)
        wait_until(lambda: len(acknowledged) > written + 40 and len(frames) > seen + 40)

    with ThreadPoolExecutor(9) as pool, writer, watcher:
        watching = pool.submit(watch)
        writers = [pool.submit(write, number) for number in range(8)]
        for crash in crashes:
            progress()
            crash()
        progress()
        stop.set()
        for writing in writers:
            writing.result(60)
        writer.update_session(sessions[0], title="The end")
        watching.result(60)
        stored = [(id_, m.version, m.text) for id_ in sessions for m in writer.transcript(id_)]
        positions = sorted(event.position for id_ in sessions for event in writer.events(id_))

    assert sorted(stored) == sorted(acknowledged)
    assert [frame.event.position for frame in frames if frame.event] == positions
    [marker] = [index for index, frame in enumerate(frames) if not frame.event]
    assert [f.phase for f in frames] == ["replay"] * marker + ["live"] * (len(frames) - marker)


def test_killing_a_named_server_loses_and_duplicates_nothing(server):
    def restart():
        server.stop(signal.SIGKILL)
        server.start()

    survives([restart] * KILLS, server.client(), server.client())


def test_a_client_follows_server_json_from_port_to_port_and_then_goes_on_alone(servers):
    running = [servers()]

    def replace():
        running.append(servers())
        running[-2].stop(signal.SIGKILL)

    crashes = [replace] * (KILLS - 1) + [lambda: running[-1].stop(signal.SIGKILL)]
    survives(crashes, Client(), Client())


def test_sigterm_under_load_loses_and_duplicates_nothing(server):
    def restart():
        assert server.stop() == 0
        server.start()

    survives([restart], server.client(), server.client())
    assert logged(server) == ["ready", "draining", "stopped", "ready"]


def test_sigterm_does_not_wait_for_open_streams_even_if_nobody_reads_them(servers, home):
    server = servers(limits={"DRAIN_SECONDS": 3600})
    with server.client() as book, grpc.insecure_channel(server.grpc) as channel:
        session = book.create_session().id
        for _ in range(3):
            book.append(session, [user("x" * 90_000)] * 60)
        following = book.watch(session, from_now=True)
        next(following)
        unread = channel.unary_stream(WATCH.path)(
            protobuf.message_class("WatchRequest")(session_id=session).SerializeToString(),
            metadata=[("authorization", f"Bearer {server.token}")],
        )
        next(unread)

        assert server.stop() == 0

    assert not (home / "server.json").exists()
    assert logged(server) == ["ready", "draining", "stopped"]


def test_server_json_is_private_and_harmless_once_its_server_is_killed(server, home):
    with Client() as book:
        session = book.create_session("Before").id
    server.stop(signal.SIGKILL)

    assert stat.S_IMODE((home / "server.json").stat().st_mode) == 0o600
    with Client(timeout_seconds=0) as book:
        assert book.get_session(session).title == "Before"


@pytest.mark.parametrize("left", [b"", b"{", b"[]", b"\xff"])
def test_a_damaged_server_json_is_harmless(home, left):
    home.mkdir()
    (home / "server.json").write_bytes(left)
    with Client() as book:
        assert book.create_session().version == 1


WRITER = """
import sys
from minutebook import Client

with Client() as book:
    print(flush=True)
    sys.stdin.read()
    session = book.create_session(key="shared").id
    for serial in range(30):
        book.append(session, {"role": "user", "text": f"{sys.argv[1]}-{serial}"})
"""


def test_several_processes_can_create_and_write_one_home():
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    command = [sys.executable, "-c", WRITER]
    with start([*command, "a"]) as a, start([*command, "b"]) as b, start([*command, "c"]) as c:
        for writer in (a, b, c):
            writer.stdout.readline()
        for writer in (a, b, c):
            writer.stdin.close()
    assert [writer.returncode for writer in (a, b, c)] == [0, 0, 0]

    with Client() as book:
        [session] = book.sessions()
        stored = texts(book, session.id)
        positions = [frame.event.position for frame in replayed(book.watch())]
    for name in "abc":
        assert [text for text in stored if text[0] == name] == [f"{name}-{n}" for n in range(30)]
    assert positions == list(range(2, 93))


def test_a_watch_sees_what_another_process_writes(home, servers):
    with Client() as in_process:
        session = in_process.create_session().id
        watch = in_process.watch(session, from_now=True)
        next(watch)
        with servers().client() as remote:
            receipt = remote.append(session, user("From elsewhere"))
        assert next(watch).event.position == receipt.position


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_running_out_of_space_loses_nothing_acknowledged_and_passes(server):
    def allow(size):
        hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size or hard, hard))

    random, acknowledged = Random(1), []
    with server.client() as book:
        session = book.create_session().id

        def fill():
            for _ in range(100):
                book.append(session, user(text := random.randbytes(30_000).hex()))
                acknowledged.append(text)

        allow(1024 * 1024)
        with refused("storage_full"):
            fill()
        with refused("storage_full"):
            book.append(session, user(random.randbytes(500_000).hex()))
        assert len(list(book.events(session))) == 1 + len(acknowledged) > 1

        allow(None)
        book.append(session, user("Room again"))

        def transcript():
            with suppress(MinutebookError):
                return texts(book, session)

        assert wait_until(transcript) == [*acknowledged, "Room again"]
        server.stop(signal.SIGKILL)
    with Client() as book:
        assert texts(book, session) == [*acknowledged, "Room again"]


VANISHING = """
import asyncio, sys
from minutebook import AsyncClient

async def main():
    book = AsyncClient(*sys.argv[1:])
    session = (await book.create_session()).id
    watch = book.watch()
    await anext(watch)

    async def write():
        while True:
            await book.append(session, {"role": "user", "text": "x" * 20_000}, read_last=5)

    await asyncio.gather(*(write() for _ in range(20)))

asyncio.run(main())
"""


def test_a_client_that_is_killed_mid_stream_troubles_neither_the_server_nor_its_log(server):
    with server.client() as book:
        command = [sys.executable, "-c", VANISHING, server.grpc, server.token]
        with subprocess.Popen(command) as client:
            try:
                wait_until(lambda: book.server_info().position > 100)
            finally:
                client.kill()
        assert book.create_session().version == 1

    assert server.stop() == 0
    assert logged(server) == ["ready", "draining", "stopped"]
