import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook.domain import errors, limits
from minutebook.domain.events import Claim
from minutebook.domain.values import to_micros
from minutebook.store.keys.sealing import Key
from minutebook.store.log.commit_conditions import (
    Idempotency,
    KeyAlive,
    ScopeEmpty,
    StreamAt,
    WriteConflict,
)
from minutebook.store.log.committer import Committer
from minutebook.store.owner_directory import caller_for
from tests.store.writing import HOUR_MICROS, Writer, said, texts

NAME = Claim("names", "digest")
ONCE = Idempotency(b"key", b"payload")


def positions(log):
    return [event.position for event in log.read(0, 1000)]


def test_racing_processes_leave_no_gap_and_keep_each_streams_order(open_log, log, caller):
    writers, barrier = [Writer(open_log(), caller) for _ in range(4)], threading.Barrier(4)

    def race(writer):
        barrier.wait()
        key = writer.stream()
        for version in range(1, 11):
            writer.commit(writer.extend(key, version, said(str(version))))
        return key

    with ThreadPoolExecutor(4) as pool:
        keys = list(pool.map(race, writers))
    assert positions(log) == list(range(1, 1 + 1 + 4 * 11))
    assert [texts(log, key) for key in keys] == [[str(n) for n in range(1, 11)]] * 4


def test_of_processes_racing_for_one_version_exactly_one_wins(open_log, log, caller, writer):
    key, barrier = writer.stream(), threading.Barrier(4)

    def race(number):
        rival = Writer(open_log(), caller)
        barrier.wait()
        return rival.commit(rival.extend(key, 1, said(str(number))))[0]

    with ThreadPoolExecutor(4) as pool:
        won = list(pool.map(race, range(4)))
    assert won.count(True) == 1
    assert texts(log, key) == [str(won.index(True))]


def test_recorded_time_never_goes_back(open_log, log, caller, writer, clock):
    key, start = writer.stream(), clock.micros
    for version, step in enumerate([10, -5, 3, 20], start=1):
        clock.micros = start + step
        Writer(open_log(), caller).commit(writer.extend(key, version, said("tick")))

    assert [to_micros(e.recorded_at) - start for e in log.stream(key.id)] == [0, 10, 10, 10, 20]
    versions = [log.rows.version_at(key.id, micros=start + step) for step in (-1, 9, 10, 20)]
    assert versions == [0, 1, 4, 5]


@pytest.mark.parametrize("version", [1, 3], ids=["behind", "ahead"])
def test_a_write_at_the_wrong_version_fails_alone_and_leaves_no_gap(log, writer, version):
    key = writer.stream()
    outcomes = writer.commit(
        writer.extend(key, 1, said("first")),
        writer.extend(key, version, said("stale"), said("stale")),
        writer.extend(key, 2, said("second")),
    )
    assert outcomes == [True, False, True]
    assert (texts(log, key), positions(log)) == (["first", "second"], [1, 2, 3, 4])


def test_a_write_to_two_streams_stores_nothing_if_either_is_stale(log, writer):
    old, new = writer.stream(said("first")), Key.generate()
    both = writer.start(new)
    both.extend(old, 1, [said("stale", claims=(NAME,))])
    both.conditions.idempotency = ONCE

    assert writer.commit(both) == [False]
    assert (log.load(new.id), log.claims.holders([NAME])) == (None, {})
    assert log.remembered(ONCE.digest) is None
    assert writer.commit(writer.start(new)) == [True]


def test_a_failure_part_way_through_a_group_stores_none_of_it(log, writer):
    key = writer.stream()
    good = writer.extend(key, 1, said("good", claims=(NAME,)), idempotency=ONCE)
    key_stored_twice = writer.extend(
        key, 2, said("bad"), new_keys=writer.start(key).conditions.new_keys
    )
    with pytest.raises(errors.MinutebookError):
        writer.commit(good, key_stored_twice)

    assert positions(log) == [1, 2]
    assert writer.commit(good) == [True]
    assert positions(log) == [1, 2, 3]


def test_a_version_guard_sees_earlier_writes_of_its_group(writer):
    watched, key = writer.stream(), writer.stream()
    assert writer.commit(
        writer.extend(watched, 1, said("moved")),
        writer.extend(key, 1, said("stale"), guards=[StreamAt(watched.id, 1)]),
        writer.extend(key, 1, said("current"), guards=[StreamAt(watched.id, 2)]),
    ) == [True, False, True]


def test_a_key_guard_sees_earlier_writes_of_its_group(writer):
    doomed, key = writer.stream(), writer.stream()
    assert writer.commit(
        writer.extend(key, 1, said("in time"), guards=[KeyAlive(doomed.id)]),
        writer.destroy(doomed, 1),
        writer.extend(key, 2, said("too late"), guards=[KeyAlive(doomed.id)]),
    ) == [True, True, False]


def test_a_claim_binds_later_writes_of_its_group_within_its_scope(log, writer):
    first, second = writer.stream(), writer.stream()
    assert writer.commit(
        writer.extend(first, 1, said("mine", claims=(NAME,))),
        writer.extend(second, 1, said("taken", claims=(NAME,))),
        writer.extend(second, 1, said("not empty"), guards=[ScopeEmpty(NAME.scope)]),
        writer.extend(second, 1, said("elsewhere", claims=(Claim("other", NAME.digest),))),
    ) == [True, False, False, True]
    assert log.claims.holders([NAME]) == {NAME: first.id}


def test_only_its_holder_can_release_a_claim(log, writer):
    holder, other = writer.stream(said("mine", claims=(NAME,))), writer.stream()
    assert writer.commit(
        writer.extend(other, 1, said("let go"), releases=[(NAME.scope, other.id)]),
        writer.extend(other, 2, said("still taken", claims=(NAME,))),
        writer.extend(holder, 2, said("let go"), releases=[(NAME.scope, holder.id)]),
        writer.extend(other, 2, said("free", claims=(NAME,))),
    ) == [True, False, True, True]
    assert log.claims.holders([NAME]) == {NAME: other.id}


def test_an_idempotency_key_is_used_once_and_remembers_what_it_wrote(log, writer):
    key = writer.stream()
    assert writer.commit(
        writer.extend(key, 1, said("a"), said("b"), idempotency=ONCE),
        writer.extend(key, 3, said("a"), said("b"), idempotency=ONCE),
    ) == [True, False]
    first = log.remembered(ONCE.digest)
    assert (first.fingerprint, first.stream_id) == (b"payload", key.id)
    assert (first.first_version, first.version, first.position) == (2, 3, 4)


@pytest.mark.parametrize("swept", [False, True])
def test_an_idempotency_key_counts_as_new_once_it_has_expired(log, writer, clock, swept):
    key = writer.stream()
    writer.commit(writer.extend(key, 1, said("first"), idempotency=ONCE))
    again = writer.extend(key, 2, said("again"), idempotency=ONCE)

    clock.micros += limits.IDEMPOTENCY_HOURS.value * HOUR_MICROS
    log.forget_expired_keys()
    assert writer.commit(again) == [False]

    clock.micros += 1
    if swept:
        log.forget_expired_keys()
    assert writer.commit(again) == [True]
    assert log.remembered(ONCE.digest).version == 3


def test_an_event_past_the_size_limit_is_refused_by_name(writer):
    oversized = writer.extend(writer.stream(), 1, said("x" * limits.EVENT_BYTES.value))
    with pytest.raises(errors.LimitExceeded, match="event_bytes"):
        writer.commit(oversized)


def test_an_owner_is_registered_once_for_each_tenant_and_reads_only_its_own(log, caller, writer):
    key = writer.stream()
    namesake = caller_for(log, tenant="other", issuer="tests", subject="ada")
    assert caller_for(log, tenant="acme", issuer="tests", subject="ada") == caller
    assert [e.stream_id for e in log.read(0, 10, owner=namesake.owner)] == [namesake.owner]
    with pytest.raises(errors.SessionNotFound):
        log.session(namesake.scope, key.id)


def queue(committer, writer, pending):
    return committer.commit([draft.event for draft in pending.drafts], writer.write(pending))


async def test_queued_commands_share_a_commit_in_which_a_stale_one_fails_alone(
    log, writer, monkeypatch
):
    key, published, groups = writer.stream(), [], []
    insert_group = log.recorder.insert_group
    monkeypatch.setattr(
        log.recorder, "insert_group", lambda writes: groups.append(writes) or insert_group(writes)
    )
    committer = Committer(log, published.extend)
    first, stale, second = await asyncio.gather(
        *(queue(committer, writer, writer.extend(key, at, said("text"))) for at in (1, 1, 2)),
        return_exceptions=True,
    )
    await committer.close()

    assert [len(group) for group in groups] == [3]
    assert isinstance(stale, WriteConflict)
    assert first + second == published == list(log.stream(key.id, after=1))


async def test_a_failed_commit_is_reported_and_the_next_one_goes_ahead(log, writer):
    key, published = writer.stream(), []
    committer = Committer(log, published.extend)
    key_stored_twice = writer.extend(
        key, 1, said("bad"), new_keys=writer.start(key).conditions.new_keys
    )
    with pytest.raises(errors.MinutebookError):
        await queue(committer, writer, key_stored_twice)
    events = await queue(committer, writer, writer.extend(key, 1, said("good")))
    await committer.close()
    assert (published, texts(log, key)) == (events, ["good"])


async def test_a_commit_whose_caller_has_left_is_still_published(log, writer):
    key, published = writer.stream(), []
    committer = Committer(log, published.extend)
    waiting = asyncio.create_task(queue(committer, writer, writer.extend(key, 1, said("left"))))
    await asyncio.sleep(0)
    waiting.cancel()
    await committer.close()
    assert [event.version for event in published] == [2]
