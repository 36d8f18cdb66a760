"""A page of stored bytes says what the general path, which parses every event, would say."""

from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minutebook.domain.session.commands import Append
from minutebook.domain.session.events import MessageContent
from minutebook.projections.transcript import linear, query
from minutebook.store.log import mapper, rows
from tests.api.calls import texts

# These hold the bytes that the splicing looks for.
TRICKY = [
    '"parts":[',
    ',"preview":"',
    "]}",
    '{"names":',
    '{"original":',
    "\\",
    "\n",
    "\0\x7f\u2028",
]
TEXTS = st.sampled_from(TRICKY) | st.text(max_size=8)
CALL_IDS = st.sampled_from(["a", "b", "not an identifier"])
PARTS = st.one_of(
    st.fixed_dictionaries(
        {"type": st.sampled_from(["text", "reasoning", "opaque"]), "text": TEXTS}
    ),
    st.fixed_dictionaries({"type": st.just("tool_call"), "call_id": CALL_IDS, "arguments": TEXTS}),
    st.fixed_dictionaries({"type": st.just("tool_result"), "call_id": CALL_IDS, "text": TEXTS}),
    st.fixed_dictionaries(
        {"type": st.just("media"), "data": st.binary()}, optional={"call_id": CALL_IDS}
    ),
)
SPLICES = [{"offset": 0, "blob": {"sha256": "0" * 64, "size": 1}}]
MESSAGES = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "tool"]), "parts": st.lists(PARTS, max_size=3)},
    optional={
        "model": st.sampled_from(["plain", "not an identifier"]),
        "stop_reason": st.just("end_turn"),
        "injected": st.booleans(),
        "inherited": st.booleans(),
        "preview": TEXTS,
        "parent_id": st.just(""),
        "occurred_at": st.sampled_from(
            ["2020-01-02T03:04:05+01:00", "2020-01-02T03:04:05.000006Z"]
        ),
        "original": st.fixed_dictionaries({"data": st.binary() | TEXTS.map(str.encode)}),
    },
)
OTHERS = st.just({"type": "compaction", "text": "So far"})


@settings(max_examples=25)
@given(st.lists(MESSAGES | MESSAGES | OTHERS, min_size=4, max_size=12))
def test_every_view_is_the_same_with_and_without_splicing(book, entries):
    parent = book.create_session().id
    book.append(parent, entries[:2])
    session = book.fork_session(parent).id
    book.append(session, [{"type": "run_start"}, *entries[2:]])

    def views():
        return [
            book.transcript_page(session, view=view, originals=originals)
            for view in ("transcript", "branch", "context")
            for originals in (False, True)
        ]

    with (
        patch.object(query, "spliced", return_value=None),
        patch.object(query, "_needs_repair", return_value=True),
    ):
        expected = views()
    assert views() == expected


@settings(max_examples=15)
@given(
    st.lists(MESSAGES | st.just({"type": "usage", "usage": {"input_tokens": 1}}), min_size=1),
    st.integers(1, 5),
    st.booleans(),
)
def test_a_linear_session_has_the_same_pages_from_the_log(book, entries, page_size, backward):
    session = book.create_session().id
    book.append(session, entries)

    def pages():
        asked = {"page_size": page_size, "backward": backward, "originals": True}
        found = [book.transcript_page(session, **asked)]
        while token := found[-1].next_page_token:
            found.append(book.transcript_page(session, page_token=token, **asked))
        return found

    with patch.object(linear, "can_read", return_value=False):
        expected = pages()
    with patch.object(rows, "FETCH_BODIES", 2):
        assert pages() == expected


@pytest.mark.parametrize("backward", [False, True])
def test_a_page_token_outlasts_a_rewind_that_ends_the_linear_history(book, backward):
    session = book.create_session().id
    book.append(session, [{"role": "user", "text": it, "id": it} for it in "abc"])
    first = book.transcript_page(session, page_size=2, backward=backward)

    book.append(session, {"type": "rewind", "to": "a"})
    rest = book.transcript_page(session, backward=backward, page_token=first.next_page_token)

    assert [it.text for it in rest.messages] == (["a"] if backward else ["c"])
    assert texts(book, session, view="branch") == ["a"]


def test_a_linear_session_is_read_with_no_projector_and_in_pieces(servers):
    sent = [str(number) for number in range(450)]
    with servers("--roles", "gateway").client() as book:
        session = book.create_session().id
        book.append(session, [{"role": "user", "text": it} for it in sent])
        page = book.transcript_page(session, page_size=420)

        assert [it.text for it in page.messages] == sent[:420]
        assert (page.version, bool(page.next_page_token)) == (451, True)
        assert texts(book, session) == sent
        assert texts(book, session, last=420) == sent[30:]


def test_a_plain_message_is_read_without_being_parsed_on_the_way(book):
    session = book.create_session().id
    book.append(session, {"role": "user", "text": "Hello", "original": {"data": b"\xff\n"}})

    with patch.object(query, "message_at", side_effect=AssertionError):
        [message] = book.transcript(session, view="context", originals=True)

    assert (message.text, message.original.data) == ("Hello", b"\xff\n")


@given(MESSAGES, st.sampled_from([None, {"data": b"raw", "splices": SPLICES}]))
def test_a_message_is_stored_as_its_model_serialises_it(message, original):
    [entry] = Append(session_id="s", entries=[message]).entries
    content = MessageContent(parts=entry.parts, preview=entry.preview or None, original=original)

    expected = content.model_dump_json(exclude_none=True, exclude={"original": {"data"}})

    assert mapper._plain(content) == expected.encode() + (b"\nraw" if original else b"")
