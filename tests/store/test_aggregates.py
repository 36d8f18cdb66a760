from functools import reduce

import pytest

from minutebook.domain import errors
from minutebook.domain.session import commands as c
from minutebook.domain.session.state import Session
from minutebook.store.log import snapshots
from tests.store.writing import commands_on, said, texts

HELLO = {"type": "message", "role": "user", "text": "Hello"}


def append(session_id, *entries, **options):
    return c.Append(session_id=session_id, entries=entries, **options)


def busy_turn(number):
    call = {"type": "tool_call", "call_id": f"call {number}", "name": "bash"}
    return [
        {"type": "run_start", "model": f"model {number}"},
        HELLO,
        {"type": "message", "role": "assistant", "parts": [call]},
        {"type": "output_chunk", "message_id": f"out-{number}", "text": "Hi"},
        {"type": "usage", "usage": {"input_tokens": 0, "cost_usd": 0.1}},
        {"type": "run_end"},
    ]


async def test_a_load_from_snapshots_equals_a_full_fold_at_any_version(open_log, log, caller):
    every = snapshots.EVERY_VERSIONS
    async with commands_on(log) as commands:
        session_id = (await commands.create(caller, c.CreateSession())).state.id
        entries = [entry for number in range(every // 3) for entry in busy_turn(number)]
        await commands.append(caller, append(session_id, *entries))

    cold, events = open_log(), list(log.stream(session_id))
    taken = [snapshot.originator_version for snapshot in cold.snapshots.get(session_id)]
    assert taken == [every, 2 * every]
    assert log.load(session_id) == reduce(Session.fold, events, None)
    for version in (1, every - 1, every, every + 1, 2 * every, len(events)):
        assert cold.as_of(cold.load(session_id), version) == reduce(
            Session.fold, events[:version], None
        )


def test_a_snapshot_of_another_shape_is_ignored(open_log, log, writer, monkeypatch):
    key = writer.stream(said("Hello"))
    misleading = log.load(key.id).model_copy(update={"message_count": 99})
    with monkeypatch.context() as other_release:
        other_release.setattr(Session, "shape", "session/0")
        other_release.setattr(snapshots, "_MODELS", {"session/0": Session})
        log.snapshots.put([snapshots.Snapshot.take(misleading)])
        assert open_log().load(key.id).message_count == 99
    assert open_log().load(key.id).message_count == 1


@pytest.mark.parametrize("prefix", ["", "LOG_"])
def test_the_environment_does_not_configure_the_library(open_log, writer, monkeypatch, prefix):
    key = writer.stream(said("Hello"))
    for name in ("PERSISTENCE_MODULE", "CIPHER_TOPIC", "COMPRESSOR_TOPIC", "MAPPER_TOPIC"):
        monkeypatch.setenv(prefix + name, "no_such_module:Nothing")
    monkeypatch.setenv(prefix + "AGGREGATE_CACHE_MAXSIZE", "many")
    log = open_log()
    assert (log.load(key.id).version, texts(log, key)) == (2, ["Hello"])


@pytest.fixture
async def stacks(open_log, log, caller):
    """Two stacks on one store, and a session that the first has in its cache at version 1."""
    async with commands_on(log) as cached, commands_on(open_log()) as other:
        created = await cached.create(caller, c.CreateSession())
        yield cached, other, created.state.id


async def test_an_overtaken_cache_appends_after_what_it_missed(stacks, caller):
    cached, other, session_id = stacks
    await other.append(caller, append(session_id, HELLO | {"id": "missed"}))
    [event] = (await cached.append(caller, append(session_id, HELLO))).events
    assert (event.version, event.facts.parent_id) == (3, "missed")


@pytest.mark.parametrize(
    ("entry", "options"),
    [
        (HELLO, {"expected_version": 3}),
        (HELLO | {"parent_id": "missed"}, {}),
        ({"type": "run_end"}, {}),
        ({"type": "rewind", "to": ""}, {}),
    ],
    ids=["expected version", "parent", "end of run", "rewind"],
)
async def test_an_overtaken_cache_refuses_and_skips_nothing_valid(stacks, caller, entry, options):
    cached, other, session_id = stacks
    await other.append(caller, append(session_id, {"type": "run_start"}, HELLO | {"id": "missed"}))
    done = await cached.append(caller, append(session_id, entry, **options))
    assert [event.version for event in done.events] == [4]


@pytest.mark.parametrize(
    ("entry", "options", "refusal"),
    [
        (HELLO, {"expected_version": 1}, errors.VersionConflict),
        (HELLO | {"id": "missed"}, {}, errors.MessageExists),
        ({"type": "run_start"}, {}, errors.RunActive),
    ],
)
async def test_an_overtaken_cache_accepts_nothing_invalid(stacks, caller, entry, options, refusal):
    cached, other, session_id = stacks
    await other.append(caller, append(session_id, {"type": "run_start"}, HELLO | {"id": "missed"}))
    with pytest.raises(refusal):
        await cached.append(caller, append(session_id, entry, **options))


async def test_an_overtaken_cache_does_not_revive_a_deleted_session(stacks, caller):
    cached, other, session_id = stacks
    await cached.append(caller, append(session_id, HELLO))
    await other.delete(caller, c.DeleteSession(session_id=session_id))
    with pytest.raises(errors.SessionNotFound):
        await cached.append(caller, append(session_id, HELLO))
    with pytest.raises(errors.SessionNotFound):
        await cached.fork(caller, c.ForkSession(session_id=session_id))


async def test_an_overtaken_cache_forks_from_the_latest_version(stacks, caller):
    cached, other, session_id = stacks
    await other.append(caller, append(session_id, HELLO))
    fork = await cached.fork(caller, c.ForkSession(session_id=session_id))
    assert fork.state.forked_from.version == 2


async def test_a_retry_on_another_stack_gets_the_first_result_before_any_check(stacks, caller):
    cached, other, session_id = stacks
    once = {"idempotency_key": "k-1", "expected_version": 1}
    first = await other.append(caller, append(session_id, HELLO, **once))
    await other.append(caller, append(session_id, HELLO))

    retry = await cached.append(caller, append(session_id, HELLO, **once))
    assert (retry.state, retry.token) == (first.state, first.token)
    with pytest.raises(errors.IdempotencyConflict):
        await cached.append(caller, append(session_id, HELLO | {"text": "Other"}, **once))


async def test_a_deleted_parents_key_lives_until_its_last_fork_is_deleted(stacks, log, caller):
    cached, other, parent = stacks
    fork = (await other.fork(caller, c.ForkSession(session_id=parent))).state.id
    await cached.delete(caller, c.DeleteSession(session_id=parent))
    assert (log.load(parent).deleted, log.load(parent).key_destroyed) == (True, False)

    await other.delete(caller, c.DeleteSession(session_id=fork))
    assert log.load(parent).key_destroyed
