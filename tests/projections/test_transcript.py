from datetime import UTC, datetime

import pytest

from minutebook.domain import errors, limits
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user


def outline(messages):
    """Each message as its texts, with `c?` for call `c` and `c!` for its result."""
    marks = {"tool_call": "?", "tool_result": "!"}
    return [
        " ".join(p.call_id + marks[p.type] if p.type in marks else p.text for p in message.parts)
        for message in messages
    ]


def context(book, session_id, **query):
    return outline(book.transcript(session_id, view="context", **query))


def test_messages_are_in_append_order_whatever_their_times(book):
    times = [datetime(2020, 1, day, tzinfo=UTC) for day in (3, 3, 1)]
    session_id = session_with(book, *(user(str(n), occurred_at=at) for n, at in enumerate(times)))
    assert outline(book.transcript(session_id)) == ["0", "1", "2"]


def test_a_rewind_and_a_compaction_part_the_three_views(book):
    session_id = session_with(
        book,
        user("old"),
        user("kept", id="k"),
        assistant("wrong"),
        assistant("right", parent_id="k"),
        {"type": "compaction", "text": "summary", "keep_from": "k"},
    )
    everything = list(book.transcript(session_id))
    assert outline(everything) == ["old", "kept", "wrong", "right", "summary"]
    assert outline(message for message in everything if message.abandoned) == ["wrong"]
    assert outline(message for message in everything if message.compacted) == ["old"]
    assert outline(book.transcript(session_id, view="branch")) == [
        *("old", "kept", "right", "summary")
    ]
    assert context(book, session_id) == ["summary", "kept", "right"]


def test_an_imported_link_to_a_missing_parent_hides_no_history(book):
    orphan = user("after the gap", parent_id="lost", source={"name": "a.jsonl"})
    session_id = session_with(book, user("before"), orphan)
    assert context(book, session_id) == ["before", "after the gap"]


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        pytest.param([call("a"), user("Hello?")], ["Hello?"], id="call"),
        pytest.param([call("a", text="Looking")], ["Looking"], id="call with text"),
        pytest.param([result("a"), user("Hi")], ["Hi"], id="result"),
        pytest.param([call("a", "b c"), result("a")], ["a?", "a!"], id="one of two calls"),
        pytest.param([call("a"), result("a"), result("a")], ["a?", "a!"], id="result twice"),
        pytest.param([call("a"), result("a", "a")], ["a?", "a!"], id="result twice in a message"),
        pytest.param([call("a", "a"), result("a")], ["a?", "a!"], id="call twice in a message"),
        pytest.param([call("a"), result("a"), call("a")], ["a?", "a!"], id="id reused"),
        pytest.param(
            [call("a"), {"type": "compaction", "text": "So far"}, result("a")],
            ["So far"],
            id="call compacted",
        ),
    ],
)
def test_the_context_leaves_out_what_is_unpaired_and_the_record_keeps_it(book, entries, expected):
    session_id = session_with(book, *entries)
    assert context(book, session_id) == expected
    assert len(list(book.transcript(session_id))) == len(entries)


def test_the_last_messages_of_the_context_never_begin_with_a_result(book):
    session_id = session_with(book, user("Q"), call("a"), result("a"))
    receipt = book.append(session_id, assistant("A"), read_last=2, read_view="context")
    assert outline(receipt.messages) == context(book, session_id, last=2) == ["A"]
    assert context(book, session_id, last=3) == ["a?", "a!", "A"]


@pytest.mark.parametrize("backward", [False, True])
def test_a_page_of_context_grows_rather_than_part_a_call_from_its_results(book, backward):
    session_id = session_with(book, call("a", "b"), result("a"), result("b"))
    page = book.transcript_page(session_id, view="context", page_size=1, backward=backward)
    assert (outline(page.messages), page.next_page_token) == (["a? b?", "a!", "b!"], "")


def test_a_forks_context_starts_before_an_unfinished_tool_turn(book):
    parent = session_with(book, user("Q"), call("a", "b", text="Looking"), result("a"), result("b"))
    fork = book.fork_session(parent, at_version=4).id
    assert context(book, fork) == ["Q"]
    assert outline(book.transcript(fork)) == ["Q", "Looking a? b?", "a!"]

    book.append(fork, result("b"))
    assert context(book, fork) == ["Q", "Looking a? b?", "a!", "b!"]


def test_a_fork_keeps_its_history_when_its_parent_goes_on_or_is_deleted(book):
    parent = session_with(book, user("x" * 200_000), chunk("Hel"))
    fork = book.fork_session(parent).id
    book.append(parent, [chunk("lo"), end(), user("later")])
    book.delete_session(parent)
    messages = list(book.transcript(fork))
    assert outline(messages) == ["x" * 200_000, "Hel"]
    assert {(message.session_id, message.inherited) for message in messages} == {(parent, True)}


def test_appends_between_pages_shift_nothing(book):
    session_id = session_with(book, user("1", id="first"), user("2"), user("3"))
    token = book.transcript_page(session_id, view="branch", page_size=1).next_page_token
    book.append(session_id, user("instead", parent_id="first"))
    rest = book.transcript_page(session_id, view="branch", page_token=token)
    assert outline(rest.messages) == ["2", "3"]


@pytest.mark.parametrize("view", ["transcript", "context"])
def test_a_page_ends_early_at_its_byte_limit_and_the_next_goes_on(book, view):
    texts = [str(number).ljust(100_000, "x") for number in range(40)]
    session_id = session_with(book, *map(user, texts))
    first = book.transcript_page(session_id, view=view)
    rest = book.transcript_page(session_id, view=view, page_token=first.next_page_token)
    assert len(first.messages) == limits.PAGE_BYTES.value // 100_000
    assert outline(first.messages + rest.messages) == texts
    assert outline(book.transcript(session_id, view=view, last=35)) == texts[-35:]


def test_a_page_token_serves_only_its_own_session_and_direction(book):
    one, other = (session_with(book, user("1"), user("2")) for _ in range(2))
    token = book.transcript_page(one, page_size=1).next_page_token
    with pytest.raises(errors.CursorMalformed):
        book.transcript_page(other, page_token=token)
    with pytest.raises(errors.CursorMalformed):
        book.transcript_page(one, page_token=token, backward=True)


@pytest.mark.parametrize(
    "when", [{"at_version": 0}, {"at_version": 3}, {"at_time": datetime(2000, 1, 1, tzinfo=UTC)}]
)
def test_a_point_outside_the_sessions_life_is_refused(book, when):
    session_id = session_with(book, user("Hello"))
    with pytest.raises(errors.VersionNotFound):
        book.transcript_page(session_id, **when)


def test_the_last_messages_of_the_context_are_paired_in_an_exchange_larger_than_a_page(book):
    ids = [f"c{number}" for number in range(40)]
    session_id = session_with(book, call(*ids), *(result(id_, text="x" * 100_000) for id_ in ids))
    assert context(book, session_id, last=35) == []
    assert len(context(book, session_id, last=41)) == 41
