"""Search by part, time, label and regular expression, in identifiers, originals and forks."""

import base64
import json
import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import pytest

from minutebook import Client
from minutebook.api.search import SEARCH, Search
from minutebook.api.sessions import CREATE_SESSION
from minutebook.domain import errors, limits
from minutebook.host.settings import Settings
from minutebook.host.startup.stack import running
from minutebook.projections.search import identifiers, words
from minutebook.projections.search.index import Index
from minutebook.store.owner_directory import caller_for
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user

MARCH = datetime(2026, 3, 1, tzinfo=UTC)


def versions(book, text, **options):
    return sorted(hit.version for hit in book.search(text, **options))


def either_way(book, word, **options):
    """What the index finds for a word, once the scan of the log has found the same."""

    def found(regex):
        hits = book.search(word, regex=regex, **options)
        return sorted(hits, key=lambda hit: hit.position)

    hits, scanned = found(regex=False), found(regex=True)
    # A snippet of words goes on into the message's next part.
    assert [it.changed({"fragments": []}) for it in hits] == [
        it.changed({"fragments": []}) for it in scanned
    ]
    return hits


def places(hits):
    return [(hit.session_id, hit.version, hit.inherited_by) for hit in hits]


def matched(hit):
    return [fragment.text for fragment in hit.fragments if fragment.matched]


def test_a_word_finds_the_identifiers_and_paths_that_it_is_a_part_of(book):
    said = [
        "call calculateOvenSchedule() now",
        "def calculate_oven_schedule():",
        "src/kitchen/oven.py",
        "new MyHTTPServerErrorCode, getURLs, größeÄndernJetzt",
        "calculate the provenance, in JavaScript",
        "CALCULATEOVENSCHEDULE javascript",
        "lib/plan.calculateOven.ts",
    ]
    session_with(book, *map(user, said))
    expected = {
        "calculateOven": {0, 6},
        "calculateoven": {0, 6},
        "OvenSchedule": {0},
        "calculateOvenSchedule": {0, 5},
        "calculate_oven": {1},
        "oven_schedule": {1},
        "kitchen/oven": {2},
        "oven": {0, 1, 2, 6},
        "oven.ts": {6},
        "plan.calculate": {6},
        "HTTPServerError": {3},
        "urls": {3},
        "größeÄndern": {3},
        "JavaScript": {4, 5},
        "javascript oven": set(),
        "calculateOve": set(),
        "calculateSchedule": set(),
    }

    assert {it: {version - 2 for version in versions(book, it)} for it in expected} == expected
    assert [matched(hit) for hit in book.search("OvenSchedule")] == [["OvenSchedule"]]


def test_base64_is_not_divided_like_an_identifier():
    assert identifiers.cuts(base64.b64encode(random.Random(1).randbytes(45)).decode()) == []
    assert len(identifiers.cuts("shouldReturnErrorWhenUserIsNotLoggedInAndDbCfgExpired")) == 12


def test_each_part_of_a_message_is_searched_by_itself(book):
    thought = {"type": "reasoning", "text": "otter thought"}
    session_with(
        book,
        user("otter asked"),
        call("c", text="otter answered", arguments='{"command": "rm\\nstoat"}'),
        {**result("c", text="otter " + "pad " * 40_000 + "weasel"), "role": "user"},
        {"role": "assistant", "parts": [thought]},
        *(chunk("otter mused", reasoning=True), chunk("stoat said"), end()),
        user("otter reminder", injected=True),
        title="otter",
    )

    def found(word, *within):
        return [hit.version for hit in either_way(book, word, within=within)]

    assert found("otter") == [1, 2, 3, 4, 5, 6, 9]
    assert found("otter", "prompt") == [2]
    assert found("otter", "answer") == [3]
    assert found("otter", "reasoning") == [5, 6]
    assert found("otter", "tool_input") == []
    assert found("otter", "prompt", "tool_result") == [2, 4]
    assert found("weasel", "tool_result") == [4]
    assert (found("stoat", "tool_input"), found("stoat", "answer")) == ([3], [6])


def test_times_are_those_of_the_messages_and_labels_those_of_their_sessions(book):
    days = [MARCH + timedelta(days=day) for day in range(4)]
    session_with(book, *(user("otter", occurred_at=it) for it in days), labels={"customer": "Acme"})
    session_with(book, user("otter"), labels={"customer": "Globex"})

    hits = either_way(book, "otter", since=days[1], until=days[3])

    assert [hit.occurred_at for hit in hits] == days[1:3]
    assert len(either_way(book, "otter", labels={"customer": "Acme"})) == 4
    assert len(either_way(book, "otter", labels={"customer": ""}, since=days[3])) == 2
    with pytest.raises(errors.InvalidArgument, match="later than until"):
        book.search_page("otter", since=days[1], until=days[0])


def test_a_fork_is_searched_with_what_it_inherits_and_nothing_later(book):
    root = session_with(book, user("otter one"), user("otter two"), title="otter root")
    middle = book.fork_session(root, at_version=2, title="Middle").id
    book.append(middle, user("otter three"))
    leaf = book.fork_session(middle).id
    book.append(middle, user("otter four"))
    book.append(leaf, user("otter five"))
    in_leaf = [(root, 2, leaf), (middle, 2, leaf), (leaf, 2, None)]

    assert places(either_way(book, "otter", session_id=leaf)) == in_leaf
    assert len(either_way(book, "otter")) == 6

    book.delete_session(root)
    book.delete_session(middle)
    assert places(book.search("otter")) == in_leaf[-1:]
    for hits in (either_way(book, "otter", session_id=leaf), either_way(book, "otter", owner="*")):
        assert places(hits) == in_leaf
        assert {hit.title for hit in hits} == {"Middle"}
    book.erase_session(root)
    assert either_way(book, "one", session_id=leaf) == []


def test_a_fork_finds_a_corrected_message_as_it_inherited_it(book, cli, tmp_path):
    def write(answer):
        said = [("user", "Which animal?"), ("gemini", answer)]
        messages = [
            {"id": type_, "type": type_, "content": text, "timestamp": "2026-03-01T10:00:00Z"}
            for type_, text in said
        ]
        document = {"sessionId": "s-1", "projectHash": "p", "messages": messages}
        (tmp_path / "session-1.json").write_text(json.dumps(document))
        cli("import", tmp_path / "session-1.json")

    write("An otter")
    [parent] = (row.id for row in book.sessions())
    fork = book.fork_session(parent).id
    write("A stoat")

    def count(word, session):
        return len(either_way(book, word, session_id=session))

    assert (count("otter", parent), count("stoat", parent)) == (0, 1)
    assert (count("otter", fork), count("stoat", fork)) == (1, 0)
    assert {hit.kind for hit in book.search("otter", within=["answer", "original"])} == {"original"}


def test_a_copy_that_its_agent_marked_is_found_unless_its_original_is(book):
    def imported(key, **marks):
        source = {"name": key, "start": 0, "end": 9}
        return session_with(book, user("otter", source=source, **marks))

    copy = imported("fork", inherited=True)
    assert [hit.session_id for hit in book.search("otter")] == [copy]

    original = imported("parent")
    assert [hit.session_id for hit in book.search("otter")] == [original]
    assert [hit.session_id for hit in book.search("otter", session_id=copy)] == [copy]


def test_originals_are_searched_as_stored_and_with_their_escapes_decoded(book):
    line = {"originalFile": "KEY=\nzebra/token é", "arguments": json.dumps({"cmd": "ls\nquagga"})}
    large = b" " * limits.BLOB_CHUNK_BYTES.value + b"okapi"
    mark = {"type": "source_mark", "side_file": True, "sha256": "0" * 64, "path": "x"}
    session = session_with(
        book,
        user("otter", original={"data": json.dumps(line).replace("/", "\\/").encode()}),
        mark | {"source": {"name": "out.json", "end": len(large)}, "original": {"data": large}},
        assistant("", parts=[{"type": "opaque", "kind": "note", "text": "tapir"}]),
        title="otter",
    )

    def found(text, **options):
        return [(it.version, it.kind) for it in book.search(text, within=["original"], **options)]

    assert either_way(book, "zebra") == found("otter") == []
    assert found("zebra/token É") == found("quagga") == [(2, "original")]
    assert found("^zebra/token é", regex=True) == found(r"\\u00e9", regex=True) == found("quagga")
    assert (found("okapi"), found("tapir")) == ([(3, "original")], [(4, "original")])
    assert versions(book, "otter|zebra", regex=True, within=["prompt", "original"]) == [2]

    book.append(session, user("ibex", visibility="context"))
    assert found("ibex") == [(5, "original")]

    book.redact(session, 2)
    assert found("zebra") == []


def test_an_escape_is_decoded_wherever_its_text_is_divided():
    tail = json.dumps('a\\n\\\\\né"b')
    for at in range(len(tail)):
        pieces = [" " * 40_000 + tail[:at], tail[at:]]
        assert "".join(words.unescaped(pieces)).strip() == words.without_json_escapes(tail)


def test_a_regular_expression_is_matched_on_the_text_as_it_was_written(book):
    session_with(
        book, user("Run\nrm  -rf /tmp/é1"), user("never RM -rf"), chunk("rm -r"), chunk("f")
    )

    [hit] = book.search(r"^rm\s+-rf \S+$", regex=True)

    assert (hit.snippet, matched(hit)) == ("Run rm -rf /tmp/é1", ["rm -rf /tmp/é1"])
    assert versions(book, r"(?i)rm +-rf", regex=True) == [2, 3, 4]
    assert (
        versions(book, "(x+x+)+y", regex=True, session_id=session_with(book, user("x" * 9999)))
        == []
    )


@pytest.mark.parametrize("pattern", ["", "(hunter2", "(?=hunter2)", r"(hunter2)\1", "a{99999}"])
def test_a_bad_regular_expression_is_refused_without_being_repeated(home, pattern, capfd):
    with Client() as book, pytest.raises(errors.InvalidArgument, match="text: ") as refused:
        book.search_page(pattern, regex=True)
    assert "hunter2" not in str(refused.value) + capfd.readouterr().err


def test_a_scan_out_of_time_goes_on_where_it_stopped_even_within_a_blob(book, lower):
    lower(SCAN_SECONDS=0)
    astride = "x" * (limits.BLOB_CHUNK_BYTES.value - 3) + "needle" + "x" * 300_000
    session_with(book, user("needle"), result("c", text=astride), user("none"), user("needle"))
    pages = [book.search_page("needle", regex=True)]
    session_with(book, user("needle, but too late"))

    while token := pages[-1].next_page_token:
        pages.append(book.search_page("needle", regex=True, page_token=token))

    assert [hit.version for page in pages for hit in page.hits] == [5, 3, 2]
    progress = [page.progress for page in pages]
    assert (len(pages) > 8, progress == sorted(progress), progress[-1]) == (True, True, 1)
    assert versions(book, "^x{5}$|^needle.$|needlex$", regex=True) == []
    with pytest.raises(errors.CursorMalformed):
        book.search_page("other", regex=True, page_token=pages[0].next_page_token)


def test_a_regular_expression_needs_no_index(home, monkeypatch):
    monkeypatch.setenv("MINUTEBOOK_SEARCH", "false")
    with Client() as book:
        session_with(book, user("marmot"))
        assert versions(book, "marm.t", regex=True) == [2]


async def test_a_search_of_others_does_not_answer_from_an_index_that_lags(home, lower, monkeypatch):
    lower(CATCH_UP_SECONDS=0.2)
    monkeypatch.setattr(Index, "finish", Mock(side_effect=errors.Overloaded))
    async with running(Settings.load()) as stack:
        ada, al = (caller_for(stack.store.log, "acme", "test", name) for name in ("ada", "al"))
        await stack.api.call(ada, CREATE_SESSION, CREATE_SESSION.request(title="otter"))

        with pytest.raises((errors.ProjectionBehind, errors.Overloaded)):
            await stack.api.call(
                replace(al, role="auditor"), SEARCH, Search(text="otter", owner="*")
            )


def test_the_command_says_when_it_leaves_hits_out(home, cli):
    with Client() as book:
        session_with(book, *[user("otter")] * 3, assistant("otter"))

    for how in ([], ["--regex"]):
        cut = cli("search", "otter", *how, "--in", "prompt", "--limit", 2, "--json")
        assert (len(cut.rows), "more hits" in cut.errors) == (2, True)
        whole = cli(
            "search", "otter", *how, "--in", "prompt,answer", "--limit", 2, "--all", "--json"
        )
        assert (len(whole.rows), whole.errors) == (4, "")
    assert "tool_input" in cli("search", "otter", "--in", "tool", status=1).errors
