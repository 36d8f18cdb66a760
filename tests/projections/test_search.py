import json

import pytest

from minutebook import Client
from minutebook.domain import errors, limits
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user


def found(book, text, **scope):
    return [hit.session_id for hit in book.search(text, **scope)]


def matched(hit):
    return [fragment.text for fragment in hit.fragments if fragment.matched]


@pytest.mark.parametrize(
    ("query", "having", "lacking"),
    [
        ("main.py", "Open src/main.py now", "py is the main one"),
        ("foo-bar", "Pass --foo-bar", "foo alone"),
        ('"', 'She said "no"', "She said no"),
        ('say"so', 'say"so', "so say"),
        ("=>", "x => y", "x = y"),
        ("this OR that", "that or this", "this and that"),
        ("NEAR(a* ^b:", "near a b", "nearby about bees"),
        ("東京", "明日は東京都に行きます", "京都の東です"),
        ("テスト", "単体テストを書く", "ストレステ"),
        ("pytest", "まずpytestを実行", "まず実行"),
        ("CAFE", "un cafe\u0301 noir", "cafeteria"),
        ("🎉", "Done🎉🎉", "Done🎊"),
        ("shipped", "shipped🥳", "unshipped"),
        ("failed", "\x1b[31mfailed\x1b[0m", "passed"),
        ("after", "before\x00after\u2028\ud83d", "before"),
        ("before\x00after", "before\x00after", "before"),
    ],
    ids=ascii,
)
def test_the_query_is_plain_text(book, query, having, lacking):
    wanted = session_with(book, user(having))
    session_with(book, user(lacking))
    [hit] = book.search(query)
    assert hit.session_id == wanted
    assert matched(hit)


def test_a_blank_query_is_refused(book):
    with pytest.raises(errors.InvalidArgument):
        book.search_page(" \x00 ")


def test_titles_rank_above_prompts_then_answers_then_tool_output(book):
    session_with(book, assistant("refund issued"), title="refund policy")
    session_with(book, user("refund please"), result("c", text="refund logged"))
    assert [hit.kind for hit in book.search("refund")] == ["title", "user", "assistant", "tool"]


def test_a_message_about_the_word_ranks_above_one_that_mentions_it(book):
    about = session_with(book, user("Kafka lag in Kafka"))
    mentions = session_with(book, user("Kafka " + "and other things " * 30))
    assert found(book, "kafka") == [about, mentions]


def test_a_hit_locates_its_message_and_shows_the_text_around_the_match(book):
    text = "lead " * 200 + "the Needle is here " + "tail " * 200
    session_with(book, user("Hello"), assistant(text, id="m-2"))
    [hit] = book.search("needle")
    assert (hit.title, hit.version, hit.message_id, matched(hit)) == ("Hello", 3, "m-2", ["Needle"])
    assert hit.snippet[0] == hit.snippet[-1] == "…"
    assert "lead the Needle is here tail" in hit.snippet


def test_a_japanese_snippet_reads_as_it_was_written(book):
    session_with(book, user("明日は東京都に行きます"))
    [hit] = book.search("東京")
    assert (hit.snippet, matched(hit)) == ("明日は東京都に行きます", ["東京"])


@pytest.mark.parametrize("query", ["write_file", "second", "notes", "東京", "café", "🎉", "a/b"])
def test_a_tool_call_is_found_by_its_name_and_its_unescaped_arguments(book, query):
    arguments = json.dumps({"path": "C:\\notes", "text": "first\nsecond 東京 café 🎉 a/b \ud83d"})
    session_with(book, call("c", name="write_file", arguments=arguments.replace("/", "\\/")))
    assert [hit.kind for hit in book.search(query)] == ["tool_call"]


def test_a_word_split_across_streamed_chunks_is_found_whole(book):
    session_with(book, chunk("a kalei"), chunk("noise", "other"), chunk("doscope"), end())
    assert [hit.message_id for hit in book.search("kaleidoscope")] == ["out"]
    assert found(book, "kalei") == []


def test_a_blob_is_searched_to_its_end_and_across_its_chunks(book):
    before = " " * (limits.BLOB_CHUNK_BYTES.value - 4)
    session_id = session_with(book, result("c", text=f"twice{before[5:]}straße twice omega"))
    assert found(book, "straße") == found(book, "omega") == found(book, "twice") == [session_id]


def test_only_the_current_title_is_found(book):
    session_id = session_with(book, title="aardvark")
    book.update_session(session_id, title="badger")
    book.update_session(session_id, labels={"a": "b"})
    assert (found(book, "aardvark"), found(book, "badger")) == ([], [session_id])

    book.update_session(session_id, title="")
    assert found(book, "badger") == []


def test_a_deleted_session_is_not_found(book):
    kept, deleted = (session_with(book, user("marmot")) for _ in range(2))
    book.delete_session(deleted)
    page = book.search_page("marmot", page_size=1)
    assert ([hit.session_id for hit in page.hits], page.next_page_token) == ([kept], "")


def test_a_search_can_be_kept_to_one_session(book):
    one, _ = (session_with(book, user("marmot =>")) for _ in range(2))
    assert found(book, "marmot", session_id=one) == found(book, "=>", session_id=one) == [one]


def test_pages_of_hits_hold_each_message_once(book):
    session_with(book, *[user("marmot")] * 120)
    assert sorted(hit.version for hit in book.search("marmot")) == list(range(2, 122))


def test_switching_search_off_removes_its_plaintext_and_on_rebuilds_it(home, monkeypatch):
    with Client() as book:
        session_id = session_with(book, user("marmot"))
        assert found(book, "marmot") == [session_id]

    monkeypatch.setenv("MINUTEBOOK_SEARCH", "false")
    with Client() as book, pytest.raises(errors.SearchDisabled):
        book.search_page("marmot")
    assert not [path for path in home.rglob("*.db*") if b"marmot" in path.read_bytes()]

    monkeypatch.delenv("MINUTEBOOK_SEARCH")
    with Client() as book:
        assert found(book, "marmot") == [session_id]
