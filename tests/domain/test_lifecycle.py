import pytest

from minutebook.domain import errors, limits
from minutebook.domain.events import Claim
from minutebook.domain.session import events as e
from minutebook.domain.session import lifecycle
from minutebook.domain.session.commands import CreateSession, UpdateSession
from minutebook.domain.session.labels import Labelling
from tests.domain.rules import NAMING, digest, given, prompted

RUNNING = e.RunStarted(run_id="r")


def create(parent_id=None, **fields):
    return lifecycle.create("s", "ada", CreateSession(**fields), parent_id, NAMING)


def update(**fields):
    return lambda session: lifecycle.update(
        session, UpdateSession(session_id="s", **fields), NAMING, Labelling({}, [])
    )


def fork(session):
    return [lifecycle.fork("f", session, "", None)]


def forked_at_depth(depth):
    start = e.Fork(version=1, depth=depth)
    return e.SessionCreated(kind="main", relation="fork", parent_id="p", fork=start)


def test_a_callers_key_is_claimed_for_the_owner_and_kept_only_as_a_digest():
    created = create(key="ticket-7")
    assert created.facts == e.SessionCreated(kind="main", key=digest("session", "ticket-7"))
    assert created.claims == (Claim("ada", digest("session", "ticket-7")),)


def test_a_name_that_is_no_identifier_is_an_alias_in_the_facts():
    created, alias = create(project="My Project", model="gpt-5"), "#" + digest("name", "My Project")
    assert created.facts == e.SessionCreated(kind="main", project=alias, model="gpt-5")
    assert created.content.names == {alias: "My Project"}


def test_a_session_with_a_parent_is_a_subagent():
    assert create("p").facts == e.SessionCreated(
        kind="subagent", relation="subagent", parent_id="p"
    )


@pytest.mark.parametrize(
    "fields", [{"key": "k", "parent_key": "k"}, {"kind": "main", "parent_key": "k"}]
)
def test_a_parent_is_another_session_and_only_a_subagent_has_one(fields):
    with pytest.raises(errors.InvalidArgument):
        create(**fields)


def test_meta_is_limited_in_bytes_not_characters():
    fits = "é" * (limits.META_BYTES.value // 2)
    assert create(meta=fits).content.meta == fits
    with pytest.raises(errors.LimitExceeded, match="meta_bytes"):
        create(meta=fits + "x")


def test_an_update_that_changes_nothing_records_nothing():
    given().when(update()).then()
    given(e.SessionUpdated(archived=True)).when(update(archived=True)).then()


def test_tidying_up_is_not_activity():
    active = given(prompted("m"))
    tidied = given(prompted("m"), e.SessionUpdated(archived=True))
    assert active.session.created_at < active.session.updated_at == tidied.session.updated_at


def test_a_fork_points_at_its_parents_version_tip_and_title():
    start = e.Fork(version=2, depth=1, tip="m", title=e.EventRef(stream_id="s", version=2))
    (
        given(e.SessionCreated(kind="scheduled", project="shop"), prompted("m"))
        .when(fork)
        .then(
            e.SessionCreated(
                kind="main", relation="fork", parent_id="s", project="shop", fork=start
            )
        )
    )


def test_forks_nest_up_to_the_limit_and_no_further():
    deepest = limits.FORK_DEPTH.value
    [last] = given(forked_at_depth(deepest - 1)).when(fork).changes()
    assert last.facts.fork.depth == deepest
    given(last.facts).when(fork).then_refused("limit_exceeded")
    assert lifecycle.actions(given(last.facts).session)["fork"] == "limit_exceeded"


def test_clearing_cancels_the_run_and_hands_the_settings_to_an_empty_successor():
    session = given(prompted("m"), e.RunStarted(run_id="r", model="opus")).session
    settings = e.Details(labels={"team": "a"}, meta="{}")
    changes, successor = lifecycle.clear("next", session, settings, NAMING)
    assert [change.facts for change in changes] == [
        e.RunEnded(run_id="r", outcome="cancelled", stop_reason="cleared"),
        e.SessionCleared(successor_id="next"),
    ]
    row = given(successor.facts).session
    assert (row.origin.parent_id, row.model, row.tip, row.title) == ("s", "opus", None, None)
    assert successor.content == settings


def test_deleting_closes_open_output_and_cancels_the_run():
    (
        given(RUNNING, e.OutputStarted(message_id="out"))
        .when(lifecycle.delete)
        .then(
            e.OutputClosed(message_id="out", started=3, stop_reason="deleted"),
            e.RunEnded(run_id="r", outcome="cancelled", stop_reason="deleted"),
            e.SessionDeleted(),
        )
    )


@pytest.mark.parametrize(
    ("history", "action", "entry"),
    [((RUNNING,), "begin_run", "run_start"), ((), "end_run", "run_end")],
)
def test_an_actions_reason_is_the_code_that_refuses_it(history, action, entry):
    reason = lifecycle.actions(given(*history).session)[action]
    given(*history).when_appending({"type": entry}).then_refused(reason)
