from datetime import UTC, datetime

import pytest

from minutebook.domain import errors
from tests.projections.entries import assistant, call, chunk, end, result, session_with, spent, user

NAMES = pytest.mark.parametrize(
    "name", ["plain-1", "Mein Büro / 2", "x" * 300], ids=["plain", "spaced", "long"]
)


def listed(book, **filters):
    page = book.list_sessions(**filters)
    assert page.total == len(page.sessions)
    return [row.id for row in page.sessions]


def day(number):
    return datetime(2020, 1, number, tzinfo=UTC)


def test_activity_moves_a_session_to_the_top_and_tidying_does_not(book):
    first, second, third = (session_with(book) for _ in range(3))
    book.append(first, user("Hello"))
    book.update_session(second, title="Renamed")
    assert listed(book) == [first, third, second]


@NAMES
@pytest.mark.parametrize("field", ["project", "model"])
def test_a_project_or_model_is_found_and_shown_by_its_name(book, field, name):
    wanted = session_with(book, **{field: name})
    session_with(book, **{field: name + "2"})
    [row] = book.sessions(**{field: name})
    assert (row.id, getattr(row, field)) == (wanted, name)


@NAMES
def test_a_session_is_found_by_each_model_that_it_used(book, name):
    wanted = session_with(book, assistant("a", model=name), assistant("b", model="later"))
    assert listed(book, model=name) == listed(book, model="later") == [wanted]


@NAMES
def test_a_tool_that_was_used_is_told_from_one_that_failed(book, name):
    worked = session_with(book, call("c", name=name), result("c"))
    failed = session_with(book, call("c", name=name), result("c", failed=True))
    other = session_with(book, call("c", name="other"), result("c", failed=True))
    assert listed(book, tool=name) == [failed, worked]
    assert listed(book, failed_tool=name) == [failed]
    assert listed(book, failed_tool="*") == [other, failed]


@NAMES
def test_a_label_is_found_with_or_without_its_value_until_it_is_replaced(book, name):
    red = session_with(book, labels={name: "red", "tier": "1"})
    blue = session_with(book, labels={name: "blue"})
    assert listed(book, labels={name: "red"}) == [red]
    assert listed(book, labels={name: ""}) == [blue, red]
    assert listed(book, labels={name: "blue", "tier": "1"}) == []

    book.update_session(red, labels={"tier": "2"})
    assert listed(book, labels={name: ""}) == [blue]


def test_kind_state_harness_stop_reason_trace_and_id_each_filter(book):
    session_with(book, user("Hello"))
    wanted = session_with(book, kind="scheduled", harness="codex")
    book.begin_run(wanted, trace_id="ab" * 16)
    book.end_run(wanted, "failed", stop_reason="max_tokens")
    assert listed(book, kinds=["scheduled", "replay"]) == [wanted]
    assert listed(book, states=["failed", "running"]) == [wanted]
    assert listed(book, harness="codex") == [wanted]
    assert listed(book, stop_reason="max_tokens") == [wanted]
    assert listed(book, trace_id="ab" * 16) == [wanted]
    assert listed(book, id_prefix=wanted[:8]) == [wanted]
    assert listed(book, harness="codex", states=["idle"]) == []


def test_since_includes_its_instant_and_until_does_not(book):
    ids = [session_with(book, occurred_at=day(number)) for number in (1, 2, 3)]
    assert listed(book, since=day(2), until=day(3)) == [ids[1]]


def test_archived_sessions_are_listed_only_on_request_and_deleted_ones_never(book):
    kept, archived, deleted = (session_with(book) for _ in range(3))
    book.update_session(archived, archived=True)
    book.delete_session(deleted)
    assert listed(book) == [kept]
    assert listed(book, archived="only") == [archived]
    assert listed(book, archived="include") == [archived, kept]


def test_the_parent_filter_finds_subagents_forks_and_successors(book):
    parent = session_with(book)
    subagent = session_with(book, parent_id=parent)
    fork, successor = book.fork_session(parent), book.clear_session(parent)
    assert listed(book, parent_id=parent) == [successor.id, fork.id, subagent]


@NAMES
def test_a_subagent_recorded_before_its_parent_is_joined_to_the_spawning_call(book, name):
    child = session_with(book, key="child", parent_key="root")
    link = {"type": "subagent", "call_id": name, "child_key": "child"}
    parent = session_with(book, call(name), link, key="root")
    [row] = book.sessions(parent_id=parent)
    assert (row.id, row.parent_id, row.spawn_call_id) == (child, parent, name)


@NAMES
def test_an_open_call_is_shown_by_an_id_that_closes_it(book, name):
    session_id = session_with(book, call(name), user("Are you there?"))
    assert book.get_session(session_id).open_call_ids == [name]

    book.append(session_id, result(name))
    assert book.get_session(session_id).open_call_ids == []


def test_filters_apply_before_paging_and_ties_in_time_lose_no_row(book):
    ids = [session_with(book, project=f"p{n % 2}", occurred_at=day(1)) for n in range(8)]
    first = book.list_sessions(project="p0", page_size=3)
    second = book.list_sessions(project="p0", page_size=3, page_token=first.next_page_token)
    assert [row.id for row in first.sessions + second.sessions] == ids[::2][::-1]
    assert (first.total, second.total, second.next_page_token) == (4, 4, "")


def test_a_session_created_between_pages_repeats_no_row(book):
    oldest, _ = session_with(book), session_with(book)
    token = book.list_sessions(page_size=1).next_page_token
    session_with(book)
    assert [row.id for row in book.list_sessions(page_token=token).sessions] == [oldest]


def test_a_page_holds_50_rows_by_default_and_200_at_most(book):
    for _ in range(51):
        session_with(book)
    page = book.list_sessions()
    assert (len(page.sessions), page.total) == (50, 51)
    with pytest.raises(errors.LimitExceeded):
        book.list_sessions(page_size=201)


def test_a_page_token_serves_only_the_query_that_made_it(book):
    session_with(book), session_with(book)
    token = book.list_sessions(page_size=1).next_page_token
    for query in ({"page_token": token, "archived": "only"}, {"page_token": "p1.x.y"}):
        with pytest.raises(errors.CursorMalformed):
            book.list_sessions(**query)


def test_previews_show_what_people_and_the_model_said(book):
    session_with(
        book,
        user("<environment>", injected=True),
        user("  Fix\n the   build "),
        assistant("word " * 100),
        call("c"),
        result("c"),
    )
    [row] = book.sessions()
    assert row.first_preview == "Fix the build"
    assert row.last_preview == ("word " * 40).strip()


def test_the_preview_of_a_streamed_message_spans_its_chunks(book):
    session_id = session_with(book, chunk("Hmm", reasoning=True), chunk("Hel"), chunk("lo"))
    book.append(session_id, [*[chunk("!")] * 40, end()])
    assert book.get_session(session_id).last_preview == "Hello" + "!" * 40
    assert book.get_session(session_id, at_version=4).last_preview == "Hello"


def test_a_message_stored_as_a_blob_has_a_preview_and_gives_a_title(book):
    session_with(book, user("Read this: " + "x" * 200_000))
    [row] = book.sessions()
    assert row.first_preview == "Read this: ".ljust(200, "x")
    assert row.title == "Read this: ".ljust(120, "x")


def test_each_action_that_is_not_allowed_has_a_reason(book):
    session_with(book, {"type": "run_start"})
    [row] = book.sessions()
    assert {action.name: action.reason for action in row.actions if not action.allowed} == {
        **dict.fromkeys(("begin_run", "prompt", "compact", "steer", "retry"), "run_active"),
        **dict.fromkeys(("cancel", "close"), "unsupported"),
        "answer": "interaction_not_open",
        "unarchive": "not_archived",
        "export_original": "no_original",
    }


def test_usage_is_counted_once_over_forks_and_copies(book):
    parent = session_with(book, user("Hello"), spent(100, "r-1"))
    fork = book.fork_session(parent).id
    book.append(fork, [spent(100, "r-1"), spent(50, "r-2")])
    assert {row.id: row.usage.input_tokens for row in book.sessions()} == {parent: 100, fork: 50}


def test_usage_that_was_not_reported_is_told_from_zero(book):
    usage = book.get_session(session_with(book, spent(0, "r-1"))).usage
    assert "input_tokens" not in usage.unreported
    assert "output_tokens" in usage.unreported
