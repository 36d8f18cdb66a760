"""A request with very many small elements is refused before it is decoded, or takes its turn."""

import asyncio
import json
import threading
from functools import partial

import grpc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minutebook.domain import errors, limits
from minutebook.gateways.request_limits import bounds, in_json, in_protobuf
from minutebook.gateways.request_limits.decoder import Decoder
from minutebook.wire import protobuf
from tests.api.calls import refused
from tests.api.contract import RPCS
from tests.api.test_gateway import HELLO, encoded, new_session, send  # noqa: F401
from tests.http.web import Web, code

APPEND = protobuf.message_class("AppendRequest").DESCRIPTOR
UNKNOWN = b"\xf8\x07\x00"
PARTS = [{"text": {}}] * 1000


def field(number, value):
    header = bytearray()
    for each in (number << 3 | 2, len(value)):
        while each > 127:
            header.append(each & 127 | 128)
            each >>= 7
        header.append(each)
    return bytes(header) + value


def floods(descriptor):
    """For each list anywhere in the message, the message with 40,000 empty elements there."""
    for each in descriptor.fields:
        if each.is_repeated and each.type in (each.TYPE_INT64, each.TYPE_UINT64):
            yield each.name, field(each.number, b"\x80\x01" * 40_000)  # Packed, as one field.
        elif each.is_repeated:
            # A packed list of another type would escape the count.
            assert each.type in (each.TYPE_MESSAGE, each.TYPE_STRING, each.TYPE_BYTES), each.name
            yield each.name, field(each.number, b"") * 40_000
        if each.message_type:
            for name, inner in floods(each.message_type):
                yield name, field(each.number, inner)


def refusal(send, name, data):  # noqa: F811
    """A refusal that came from the count, which alone says "at least"."""
    if name == "AppendStream" and data[:2] not in (b"\n\0", UNKNOWN[:2]):
        error = send(name, data)[0].outcomes[0].error
        return "at least" in error.message and error.details["limit"]
    with pytest.raises(grpc.RpcError) as caught:
        send(name, data)
    return "at least" in caught.value.details() and caught.value.details().split()[2]


@pytest.mark.parametrize("name", RPCS)
def test_every_list_of_every_method_is_counted_before_it_is_decoded(send, name):  # noqa: F811
    assert refusal(send, name, UNKNOWN * 40_000) == "request_fields"
    for listed, data in floods(RPCS[name].input_type):
        assert refusal(send, name, data), listed


@pytest.mark.parametrize(
    ("limit", "entry"),
    [
        ("message_parts", field(4, field(3, b"") * 600) * 60),  # The parser would merge the two.
        ("request_fields", (field(4, b"") + field(5, b"")) * 40_000),
        ("request_fields", field(4, field(3, (field(2, b"") + field(3, b"")) * 40_000))),
        ("request_fields", b"\xfb\x07" * 40_000),  # Groups within groups.
    ],
    ids=["merged", "entry_kinds", "part_kinds", "groups"],
)
def test_a_field_that_is_given_again_and_again_is_counted(send, limit, entry):  # noqa: F811
    assert refusal(send, "Append", field(5, entry)) == limit


def test_lists_that_are_each_within_their_limit_are_counted_together(send):  # noqa: F811
    plan = field(5, field(8, field(1, b"") * 10_000))
    assert refusal(send, "Append", plan * 121) == "request_elements"


def test_a_compressed_request_is_measured_as_it_unpacks(shared_server):
    with grpc.insecure_channel(shared_server.grpc, compression=grpc.Compression.Gzip) as channel:
        call = channel.unary_unary("/minutebook.v1.SessionService/Append")
        headers = [("authorization", f"Bearer {shared_server.token}")]
        for data, said in ((field(5, b"") * 900_000, "at least 1001"), (bytes(2**26), "larger")):
            with pytest.raises(grpc.RpcError, match=said):
                call(data, metadata=headers)


@pytest.mark.parametrize("name", ["Append", "Watch"])
def test_a_stranger_is_refused_before_their_request_is_read(shared_server, name):
    never = threading.Event()
    with grpc.insecure_channel(shared_server.grpc) as channel:
        call = channel.stream_stream(f"/{RPCS[name].containing_service.full_name}/{name}")
        with pytest.raises(grpc.RpcError) as caught:
            next(call(iter(never.wait, True), timeout=10))
        never.set()
    assert caught.value.code().name == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    "path",
    [
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    ],
)
def test_what_needs_no_token_takes_only_a_small_request(shared_server, path):
    with grpc.insecure_channel(shared_server.grpc) as channel:
        call = partial(channel.stream_stream(path), timeout=10)
        assert next(call(iter([b""])))
        with pytest.raises(grpc.RpcError, match="tokenless_bytes"):
            next(call(iter([UNKNOWN * 40_000])))


def test_the_most_parts_in_the_most_entries_pass_the_count():
    entry = encoded("AppendRequest", entries=[{"message": {"parts": PARTS, "repeats": ["a"] * 64}}])
    body = json.dumps({"entries": [{"parts": [{}] * 1000, "repeats": ["a"] * 64}] * 1000})

    *_, in_bytes = in_protobuf.count(entry * 1000, APPEND)
    *_, in_text = in_json.count(body.encode())

    assert in_bytes == 1_065_000 <= in_text


def test_a_large_append_keeps_its_place_in_a_stream_and_a_refused_one_fails_alone(send):  # noqa: F811
    session = new_session(send)
    large = [{"message": {"role": "user", "parts": PARTS}}] * 17
    past = [{"message": {"role": "user", "parts": PARTS * 2}}]
    appends = [
        {"number": number, "append": {"session_id": session, "entries": entries}}
        for number, entries in enumerate([[HELLO], large, past, [HELLO]])
    ]

    frames = send("AppendStream", encoded("AppendStreamRequest", appends=appends))

    outcomes = {o.number: o.error.code or o.receipt.version for f in frames for o in f.outcomes}
    assert outcomes == {0: 2, 1: 19, 2: "limit_exceeded", 3: 20}


async def test_large_requests_take_turns_while_small_ones_go_on():
    decoder, release, order = Decoder(), threading.Event(), []

    async def call(name, elements, decode):
        async def use(_):
            order.append(name)

        await decoder.run(elements, decode, use)

    many = limits.LARGE_REQUEST_ELEMENTS.value + 1
    first = asyncio.create_task(call("first", many, partial(release.wait, 30)))
    second = asyncio.create_task(call("second", many, dict))
    await asyncio.sleep(0.05)
    first.cancel()  # Its thread still holds the memory.
    await asyncio.sleep(0.05)
    await call("small", 1, dict)
    release.set()
    await second

    assert order == ["small", "second"]


def call_with(arguments):
    return {
        "role": "user",
        "parts": [{"type": "tool_call", "call_id": "c", "arguments": arguments}],
    }


@pytest.mark.parametrize(
    ("limit", "body"),
    [
        ("batch_entries", lambda: {"entries": [{}] * 100_000}),
        ("message_parts", lambda: {"entries": [{"parts": [{"type": "text"}] * 100_000}]}),
        ("event_bytes", lambda: {"entries": [{"type": "plan", "steps": [{}] * 100_000}]}),
        ("labels", lambda: {"labels": dict.fromkeys(range(40_000), "")}),
        ("request_fields", lambda: dict.fromkeys(range(40_000), "")),
        ("request_fields", lambda: {"unknown": [0] * 40_000}),
        ("request_elements", lambda: {"entries": [call_with([[]] * 1_200_001)]}),
    ],
)
def test_a_json_body_is_counted_before_it_is_parsed(shared_server, limit, body):
    # It is cut short, so a parser would refuse it for that instead.
    text = json.dumps(body()).replace('"parts"', r'"p\u0061rts"')[:-1]
    with Web(shared_server, shared_server.token, "/v1") as api:
        answer = api.post("/sessions/any/events", data=text)
    assert (code(answer), answer.json()["details"].get("limit")) == ("limit_exceeded", limit)


def test_text_and_tool_arguments_are_not_taken_for_the_requests_own_lists(shared_server):
    arguments = {"parts": [[0]] * 40_000, "labels": {str(n): n for n in range(300)}}
    entries = [
        {"role": "user", "text": '\\"parts": [' + "{}," * 40_000 + "\\"},
        call_with(arguments),
    ]
    with shared_server.client() as book, Web(shared_server, shared_server.token, "/v1") as api:
        session = book.create_session().id
        pieces = (it.encode() for it in json.dumps({"entries": entries}).partition("[0]"))
        assert api.post(f"/sessions/{session}/events", data=pieces).status_code == 200
        text, called = book.transcript(session)
    assert (text.text, json.loads(called.parts[0].arguments)) == (entries[0]["text"], arguments)


def test_tool_arguments_may_nest_as_deep_as_their_limit_and_no_deeper():
    def count(depth):
        deep = "[" * depth + "]" * depth
        body = '{"entries": [{"parts": [{"text": "%s", "arguments": %s}]}]}' % ("x", deep)  # noqa: UP031
        list(in_json.count(body.encode()))

    count(limits.NESTING.value)
    with refused("limit_exceeded", limit="nesting"):
        count(limits.NESTING.value + 1)


def test_a_form_of_very_many_fields_is_refused(shared_server):
    with Web(shared_server) as web:
        answer = web.post("/sign-in", data="a=1&" * 200_000)
    assert (answer.status_code, "request_fields" in answer.text) == (413, True)


TEXTS = st.text('"\\[]{},: aé\n', max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(TEXTS, inner, max_size=4),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from([None, 1]))
def test_a_json_list_is_counted_exactly_whatever_is_in_it(values, indent):
    def count(length):
        parts = (values * length)[:length]
        body = {"arguments": values, "entries": [{"parts": parts}]}
        list(in_json.count(json.dumps(body, indent=indent).encode()))

    count(1000)
    with refused("limit_exceeded", limit="message_parts"):
        count(1001)


@given(st.integers(0, 3000), st.binary(max_size=12))
def test_the_count_takes_whatever_protobuf_takes(at, damage):
    whole = encoded("AppendRequest", entries=[HELLO] * 150, expected_version=2**40)
    data = whole[:at] + damage + whole[at + len(damage) :]
    try:
        list(in_protobuf.count(data, APPEND))
    except errors.InvalidArgument:
        with refused("invalid_argument"):
            protobuf.parse(data, "AppendRequest")


def test_every_list_in_a_request_has_a_limit_of_its_own():
    assert [name for name, bound in bounds.by_field().items() if bound == bounds.TOTAL] == []
