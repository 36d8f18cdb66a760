"""Anyone can compute a leaf hash, so a record that has the right one may still be nonsense."""

from hashlib import sha256

import orjson
import pytest

from minutebook.client.topic_events import event_of
from minutebook.domain.event_types import read_facts
from minutebook.wire import cloudevents
from minutebook.wire.leaves import leaf_hash

EPOCH = "ab" * 16
NAMES = dict.fromkeys(("stream_id", "tenant", "owner", "actor", "command_id"), "a")
HEADER = {**NAMES, "version": 1, "type": "session.rewound", "schema_version": 1, "facts": {}}


def record(header=HEADER, partitions=4):
    envelope = orjson.dumps(header)
    leaf = leaf_hash(EPOCH, 7, 0, sha256(envelope).digest(), None)
    return cloudevents.encode(cloudevents.Published(partitions, 3, EPOCH, 7, 0, leaf, envelope), 0)


def test_a_sound_record_is_an_event():
    assert event_of(cloudevents.decode(*record(), 0)).position == 7


@pytest.mark.parametrize(
    "wrong",
    [
        {"schema_version": None},
        {"schema_version": 0.5},
        {"type": {}},
        {"stream_id": ["a"]},
        {"version": "1"},
        {"occurred_at": 1},
        {"blobs": 1},
    ],
    ids=str,
)
def test_a_header_of_the_wrong_type_is_refused(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        event_of(cloudevents.decode(*record(HEADER | wrong), 0))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f'"{EPOCH}"'.encode(), b"[" * 1000 + b"]" * 1000),
        (f'"{EPOCH}"'.encode(), b'"no epoch"'),
        (b"1970-01-01T00:00:00.000000Z", b"0001-01-01T00:00:00+23:00"),
    ],
    ids=["a deep epoch", "an odd epoch", "before the calendar"],
)
def test_a_watermark_at_a_place_that_no_log_has_is_refused(old, new):
    value, headers = cloudevents.encode(cloudevents.Published(4, 3, EPOCH, 7, 0, bytes(32)), 0)

    with pytest.raises(ValueError, match="not a Minutebook record"):
        cloudevents.decode(value.replace(old, new), headers, 0)


def test_more_partitions_than_kafka_can_have_are_refused():
    with pytest.raises(ValueError, match="not a Minutebook record"):
        cloudevents.decode(*record(partitions=2**64), 0)


@pytest.mark.timeout(5)
def test_a_schema_version_far_below_the_first_takes_no_time():
    assert read_facts("session.rewound", -(2**62), {"to": "m"}).to == "m"
