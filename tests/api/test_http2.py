"""The client's own HTTP/2, against gRPC's server under the conditions that a proxy sets."""

import asyncio
import signal
from contextlib import asynccontextmanager, closing

import grpc
import pytest

from minutebook import AsyncClient
from minutebook.client.transport.channel import Channel
from minutebook.client.transport.route import Route
from minutebook.connections.server_file import Address
from minutebook.connections.settings import ClientSettings
from minutebook.wire.grpc_status import from_headers
from tests.api.calls import texts, user


@asynccontextmanager
async def echoing(*options):
    async def echo(messages, _context):
        async for message in messages:
            yield message

    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1), *options])
    handlers = {"Echo": grpc.stream_stream_rpc_method_handler(echo)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test", handlers)])
    address = Address(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "token")
    await server.start()
    channel = Channel(Route(address, ClientSettings.load()), address.token, 30)
    try:
        yield server, channel
    finally:
        await channel.close()
        await server.stop(0)


async def echoed(call, message):
    await call.write(message)
    return await call.read()


async def test_messages_of_any_size_pass_through_small_windows():
    small = [("grpc.http2.lookahead_bytes", 1024), ("grpc.http2.bdp_probe", 0)]
    async with echoing(*small) as (_, channel):
        with closing(await channel.open("/test/Echo")) as call:
            for size in (0, 1, 16_379, 16_380, 65_536, 5_000_000):
                assert await echoed(call, message := b"x" * size) == message
            call.end_writing()
            assert await call.read() is None


async def test_calls_past_the_servers_limit_on_streams_get_another_connection():
    async with echoing(("grpc.max_concurrent_streams", 2)) as (_, channel):
        calls = await asyncio.gather(*(channel.open("/test/Echo") for _ in range(5)))
        answers = [await echoed(call, b"%d" % n) for n, call in enumerate(calls)]
    assert answers == [b"0", b"1", b"2", b"3", b"4"]


async def test_a_call_under_way_is_answered_after_the_server_says_goodbye():
    async with echoing() as (server, channel):
        call = await channel.open("/test/Echo")
        await echoed(call, b"before")
        stopping = asyncio.create_task(server.stop(30))
        while channel._connections[0].has_room:
            await asyncio.sleep(0.01)

        await call.write(b"after", last=True)
        assert [await call.read(), await call.read()] == [b"after", None]
        await stopping


async def test_a_reader_that_stalls_holds_little_and_stalls_no_other():
    async with echoing() as (_, channel):
        stalled = await channel.open("/test/Echo")
        await stalled.write(bytes(8_000_000))
        while not stalled._stream.received:
            await asyncio.sleep(0.01)

        assert await echoed(await channel.open("/test/Echo"), b"other") == b"other"
        assert sum(map(len, stalled._stream.received)) <= 2**20
        assert len(await stalled.read()) == 8_000_000


@pytest.mark.parametrize("status", [b"200", b"429", b"502", b"503", b"504"])
def test_a_proxys_own_answer_leaves_the_outcome_unknown(status):
    assert isinstance(from_headers({b":status": status}), ConnectionError)


def test_an_async_client_serves_one_event_loop_after_another(server):
    book = AsyncClient(server.grpc, server.token, timeout_seconds=10)
    session = asyncio.run(book.create_session()).id
    for text in "ab":
        asyncio.run(book.append(session, user(text)))
    with server.client() as other:
        assert texts(other, session) == ["a", "b"]
    assert server.stop(signal.SIGTERM) == 0
