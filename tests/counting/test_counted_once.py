"""Each response, tool call and run counts once in a tenant, and different ones never collapse."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import permutations
from threading import Barrier

import pytest

from minutebook import Client
from minutebook.host.settings import Settings
from minutebook.host.store import open_log
from minutebook.importers import batches, importer
from minutebook.importers.files import discover
from minutebook.importers.importer import Importer
from tests.importers import records
from tests.importers.desk import BUNDLED, Desk
from tests.importers.records import OTHER_SESSION, assistant, tool_result, tool_use, user
from tests.projections.entries import call, result, session_with
from tests.projections.spending import report

RANDOM_CALL = "toolu_01Qm7vXk2LpR9sTbYw4HnZc8"
RANDOM_RESPONSE = "msg_01Hd3kWq8ZrT5yNvB2mXcL7p"
COPY = f"{OTHER_SESSION}.jsonl"


def totals(book, **filters):
    [total] = book.usage(**filters)
    priced = {"spend_usd", "cache_saved_usd", "unpriced_tokens", "unpriced_models"}
    return total.model_dump(exclude_defaults=True, exclude=priced)


def looks(book, session_id):
    """Everything that a person sees of a session, apart from its ids."""
    row = book.get_session(session_id).model_dump(exclude={"id", "owner", "owner_name", "version"})
    return row, [(it.text, it.inherited) for it in book.transcript(session_id)]


def hits(book, word, **options):
    return [hit.session_id for hit in book.search(word, **options)]


def errand(call_id="call_1", response="msg_1", command="ls"):
    """Its response takes two lines, and only the second has the final count."""
    return [
        user("u", None, "List the suppliers"),
        assistant("a", "u", "Asking Quillon", response=response, tokens=1),
        assistant("b", "a", tool_use(call_id, command=command), response=response, tokens=40),
        user("r", "b", [{"type": "tool_result", "tool_use_id": call_id, "is_error": True}]),
    ]


ERRAND = {"input_tokens": 10, "output_tokens": 40, "tool_calls": 1, "failed_tool_calls": 1}
either_kind_of_id = pytest.mark.parametrize(
    "ids", [("call_1", "msg_1"), (RANDOM_CALL, RANDOM_RESPONSE)], ids=["plain", "random"]
)


@pytest.mark.usefixtures("either_write_path")
def test_a_file_that_is_deleted_and_imported_again_looks_the_same_and_counts_once(desk):
    book = desk.book
    first = [desk.run(path)[0].session_id for path in BUNDLED.values()]
    before, total = [looks(book, id_) for id_ in first], totals(book)
    assert {"runs", "tool_calls"} <= total.keys()

    for id_ in first:
        book.delete_session(id_)
    again = [desk.run(path)[0].session_id for path in BUNDLED.values()]

    assert [looks(book, id_) for id_ in again] == before
    assert totals(book) == total


@either_kind_of_id
@pytest.mark.usefixtures("either_write_path")
def test_a_file_that_two_people_import_counts_once_and_is_whole_for_both(tenant, tmp_path, ids):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    hers, his = (Desk(it, tmp_path).load(*errand(*ids)).session_id for it in (ada, bob))

    assert totals(admin, owner="*") == totals(ada) == ERRAND
    assert looks(bob, his) == looks(ada, hers)
    assert hits(bob, "suppliers") == hits(bob, "ls") == [his]
    told = " ".join(event.model_dump_json() for event in bob.events(his))
    assert not any(id_ in told for id_ in (hers, ada.id))


def test_another_tenant_counts_the_same_file_for_itself(new_tenant, tmp_path):
    for book in (new_tenant().client("ada"), new_tenant().client("ada")):
        Desk(book, tmp_path).load(*errand(RANDOM_CALL, RANDOM_RESPONSE))
        assert totals(book) == ERRAND


@either_kind_of_id
@pytest.mark.parametrize("lines", [(2, 4, 4), (4, 2, 4), (2, 3, 4)])
def test_a_copy_that_has_more_of_a_response_adds_only_the_rest(tenant, tmp_path, ids, lines):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    for book, count in zip((ada, bob, ada), lines, strict=True):
        Desk(book, tmp_path / book.id).load(*errand(*ids)[:count])
    Desk(bob, tmp_path / bob.id).load(*errand(*ids))

    assert totals(admin, owner="*") == ERRAND
    for book in (ada, bob):
        [row] = book.sessions()
        assert (row.usage.input_tokens, row.usage.output_tokens, row.tool_call_count) == (10, 40, 1)


def test_erasing_the_first_importer_leaves_the_count_and_the_other_copy(tenant, tmp_path):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    Desk(ada, tmp_path).load(*errand())
    admin.erase_person(ada.id)

    his = Desk(bob, tmp_path).load(*errand()).session_id

    assert totals(admin, owner="*") == ERRAND
    assert hits(bob, "Quillon") == [his]


@pytest.mark.usefixtures("either_write_path")
@pytest.mark.parametrize("removal", ["delete_session", "erase_session"])
def test_search_finds_one_copy_whichever_sessions_remain(desk, removal):
    names = [f"{digit * 8}-1111-4111-8111-111111111111.jsonl" for digit in "abc"]
    first, second, third = (desk.load(*errand(), name=name).session_id for name in names)
    book = desk.book
    assert hits(book, "Quillon") == hits(book, "suppliers") == [first]
    assert hits(book, "Quillon", session_id=third) == [third]
    assert {(it.id, it.relation) for it in book.sessions(parent_id=first)} == {
        (second, "copy"),
        (third, "copy"),
    }

    getattr(book, removal)(first)

    assert hits(book, "Quillon") == [second]
    assert book.get_session(second).title == "List the suppliers"
    assert totals(book) == ERRAND


@pytest.mark.usefixtures("either_write_path")
@pytest.mark.parametrize(
    "other",
    [
        [record | {"timestamp": "2026-03-02T09:00:01Z"} for record in errand()],
        [
            user("v", None, "List the suppliers"),
            assistant("w", "v", "Asking Quillon", response="msg_2", tokens=40),
            assistant("x", "w", tool_use("call_1", command="ls"), response="msg_2", tokens=40),
            user("y", "x", [{"type": "tool_result", "tool_use_id": "call_1", "is_error": True}]),
        ],
    ],
    ids=["at another time", "in another response"],
)
def test_imports_that_reuse_plain_ids_are_not_copies(desk, other):
    desk.load(*errand())
    second = desk.load(*other, name=COPY)

    assert totals(desk.book) == {name: 2 * amount for name, amount in ERRAND.items()}
    assert len(hits(desk.book, "suppliers")) == 2
    assert desk.row(second).parent_id is None


@pytest.mark.parametrize("id_", ["chatcmpl-1", "langgraph:9f86d081884c7d659a2feaa0"])
def test_live_sessions_that_reuse_plain_ids_all_count(tenant, id_):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    for book, tokens in ((ada, 10), (ada, 200), (bob, 10)):
        session_with(book, call("call_4411"), report(id_, input_tokens=tokens))
    assert totals(admin, owner="*") == {"input_tokens": 220, "tool_calls": 3}


@pytest.mark.parametrize("response", ["chatcmpl-1", RANDOM_RESPONSE])
def test_one_id_on_two_live_messages_is_two_responses(book, response):
    one, two = ({"message_id": id_} for id_ in ("one", "two"))
    session = session_with(book, report(response, input_tokens=10) | one)
    book.append(session, report(response, input_tokens=200, output_tokens=1) | two)
    book.append(session, report(response, output_tokens=5) | two)
    assert totals(book) == {"input_tokens": 210, "output_tokens": 5}


@pytest.mark.parametrize("live_first", [True, False])
def test_what_is_recorded_live_and_also_imported_counts_once(desk, live_first):
    spent = report(RANDOM_RESPONSE, input_tokens=10, output_tokens=40)
    ways = [
        lambda: session_with(desk.book, call(RANDOM_CALL), spent),
        lambda: desk.load(*errand(RANDOM_CALL, RANDOM_RESPONSE)),
    ]
    for way in ways if live_first else reversed(ways):
        way()
    assert totals(desk.book) == ERRAND


def test_a_response_that_is_corrected_very_often_keeps_few_claims(book):
    session = session_with(book, report(RANDOM_RESPONSE, output_tokens=0))
    for tokens in range(1, 51):
        book.append(session, report(RANDOM_RESPONSE, output_tokens=tokens))
    session_with(book, report(RANDOM_RESPONSE, output_tokens=52))

    assert totals(book) == {"output_tokens": 52}
    assert sum(scope.startswith("counted:") for scope, _ in stored_claims()) < 40


@pytest.mark.usefixtures("either_write_path")
def test_people_who_import_one_file_at_the_same_time_count_it_once(tenant, tmp_path):
    books = [tenant.client(f"person-{number}") for number in range(4)]
    path, together = Desk(None, tmp_path).write(*errand()), Barrier(len(books))

    def run(book):
        together.wait(30)
        return Desk(book, tmp_path).run(path)[0].status

    with ThreadPoolExecutor(len(books)) as threads:
        assert set(threads.map(run, books)) == {"imported"}
    assert totals(tenant.client("root", "admin"), owner="*") == ERRAND


def test_a_message_counts_only_its_calls_that_are_new(book):
    session_with(book, call(RANDOM_CALL))
    session_with(book, call(RANDOM_CALL, RANDOM_CALL[:-1] + "x"))
    assert totals(book) == {"tool_calls": 2}


def test_responses_with_one_plain_request_id_differ_by_their_message(desk):
    first = desk.load(assistant("a", None, "Yes", requestId="req_1"))
    desk.load(assistant("b", None, "No", requestId="req_1"), name=COPY)
    desk.book.delete_session(first.session_id)
    desk.load(assistant("a", None, "Yes", requestId="req_1"))
    assert totals(desk.book) == {"input_tokens": 20, "output_tokens": 2}


def behind_a_proxy(name, minute):
    """Three different calls, to all of which a proxy gave one id."""
    lines = [user(f"{name}0", None, f"Check {name}")]
    for step in (1, 2, 3):
        at, asks = {"timestamp": f"2026-03-02T09:{minute:02}:0{step}Z"}, f"{name}-asks{step}"
        lines.append(assistant(asks, f"{name}{step - 1}", tool_use(RANDOM_CALL), **at))
        lines.append(tool_result(f"{name}{step}", asks, RANDOM_CALL, "Done", **at))
    return lines


@pytest.mark.usefixtures("either_write_path")
def test_calls_that_share_one_random_id_each_count_once(tenant, tmp_path):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    for book in (ada, bob):
        desk = Desk(book, tmp_path / book.id)
        desk.load(*behind_a_proxy("ovens", 1)[:3])
        desk.load(*behind_a_proxy("ovens", 1))
        desk.load(*behind_a_proxy("tills", 2), name=COPY)

        assert [row.tool_call_count for row in book.sessions()] == [3, 3]
        assert {book.reparse_session(row.id).status for row in book.sessions()} == {"unchanged"}
        assert totals(admin, owner="*")["tool_calls"] == 6


def test_a_live_call_that_reuses_an_id_counts_unless_it_edits_an_open_call(book):
    session = session_with(book, call(RANDOM_CALL, arguments="rm"))
    for arguments in ("ls", "pwd", "pwd"):
        book.append(session, call(RANDOM_CALL, arguments=arguments))
        book.append(session, result(RANDOM_CALL))
    assert totals(book) == {"tool_calls": 2}


def test_live_sessions_count_different_calls_that_share_a_random_id(tenant):
    ada, bob, admin = tenant.client("ada"), tenant.client("bob"), tenant.client("root", "admin")
    failure = result(RANDOM_CALL, failed=True)
    for book, arguments in ((ada, "ls"), (bob, "du"), (ada, "du"), (bob, "ls")):
        session_with(book, call(RANDOM_CALL, arguments=arguments), failure)
    assert totals(admin, owner="*") == {"tool_calls": 4, "failed_tool_calls": 4}


def test_a_live_call_is_told_from_that_of_a_deleted_session_by_its_shape(book):
    book.delete_session(session_with(book, call(RANDOM_CALL, arguments="ls")))
    for arguments in ("ls", "pwd"):
        session_with(book, call(RANDOM_CALL, arguments=arguments))
    assert totals(book) == {"tool_calls": 2, "doubtful_copies": 1}


def test_parallel_calls_that_share_a_random_id_each_count(desk):
    both = assistant("a", None, tool_use(RANDOM_CALL))
    both["message"]["content"] *= 2
    desk.book.delete_session(desk.load(both).session_id)
    desk.load(both)
    assert totals(desk.book)["tool_calls"] == 2


@pytest.mark.usefixtures("either_write_path")
def test_unrelated_codex_sessions_that_share_a_random_call_id_each_count(tenant, tmp_path):
    shell = records.item("function_call", call_id=RANDOM_CALL, name="shell", arguments="ls")
    for book in (tenant.client("ada"), tenant.client("bob")):
        for second, thread in enumerate((records.SESSION, OTHER_SESSION)):
            lines = timed([records.codex("session_meta", id=thread), shell], second, second)
            Desk(book, tmp_path).load(*lines, name=f"{thread}.jsonl")
    assert totals(tenant.client("root", "admin"), owner="*") == {"tool_calls": 2}


def trial(word, **time):
    calls = [{"tool_call_id": "call_1", "function_name": "ls", "arguments": {}}]
    answer = {"message": word, "tool_calls": calls, "metrics": {"prompt_tokens": 3}}
    steps = [{"step_id": 1, "source": "agent", **answer, **time}]
    return {"schema_version": "ATIF-v1.6", "session_id": "s", "steps": steps}


def test_the_total_says_what_could_not_be_compared_with_a_deleted_trial(tmp_path, cli):
    with Client() as book:
        desk = Desk(book, tmp_path / "files")
        book.delete_session(desk.load(trial("ovens"), name="one.json").session_id)
        desk.load(trial("tills"), name="two.json")

        assert totals(book) == {"input_tokens": 3, "tool_calls": 1, "doubtful_copies": 2}
    assert "may lack 2 responses or tool calls" in cli("usage").errors


@pytest.mark.parametrize("time", [{"timestamp": records.TIME}, {}], ids=["timed", "untimed"])
def test_trials_that_differ_only_in_their_words_each_count_once(tenant, tmp_path, time):
    for book in (tenant.client("ada"), tenant.client("bob")):
        for word in ("ovens", "tills", "bread"):
            Desk(book, tmp_path).load(trial(word, **time), name=f"{word}/trajectory.json")
    assert totals(tenant.client("root", "admin"), owner="*") == {"input_tokens": 9, "tool_calls": 3}


def test_a_live_response_is_corrected_after_others_and_after_its_first_session_has_gone(book):
    first = session_with(book, report(RANDOM_RESPONSE, input_tokens=10, output_tokens=1))
    second = session_with(book, report(RANDOM_RESPONSE, input_tokens=10, output_tokens=1))
    book.delete_session(first)
    book.append(second, report(RANDOM_RESPONSE[:-1], input_tokens=100))
    book.append(second, report(RANDOM_RESPONSE, input_tokens=10, output_tokens=7))
    assert totals(book) == {"input_tokens": 110, "output_tokens": 7}


def timed(lines, *seconds):
    times = (f"2026-03-02T09:00:{second:02}Z" for second in seconds)
    return [line | {"timestamp": time} for line, time in zip(lines, times, strict=True)]


TALK = timed(records.chat("One", "Two", "Three", "Four", "Five", "Six"), *range(6))
ASIDE = timed([user("x", TALK[1]["uuid"], "Instead"), assistant("y", "x", "Very well")], 20, 21)


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("either_write_path")
@pytest.mark.parametrize(
    "files",
    [[TALK[:2], TALK, TALK[:2] + ASIDE], [TALK, TALK[:2] + ASIDE], [TALK[:2], TALK[:4], TALK[2:]]],
    ids=["resumed twice", "forked in the middle", "overlapping"],
)
def test_copies_are_linked_to_their_source_in_any_order(new_tenant, tmp_path, files):
    """The first file is the source, although its id is the last."""
    names = [f"{digit * 8}-1111-4111-8111-111111111111.jsonl" for digit in "cba"]
    for order in permutations(zip(names, files, strict=False)):
        desk = Desk(new_tenant().client("ada"), tmp_path)
        reports = {name: desk.load(*lines, name=name) for name, lines in order}

        source, *copies = (desk.row(reports[name]) for name in names[: len(files)])
        assert (source.parent_id, source.relation) == (None, None)
        assert {it.id for it in desk.book.sessions(parent_id=source.id)} == {it.id for it in copies}


def test_a_copy_that_comes_in_several_batches_is_not_taken_for_the_source(desk, monkeypatch):
    monkeypatch.setattr(importer, "read_small_file", lambda *_, **__: None)
    monkeypatch.setattr(batches, "BATCH_ENTRIES", 1)
    source = desk.load(*TALK)
    copy = desk.load(*TALK[:2], *ASIDE, name=COPY)
    assert (desk.row(source).parent_id, desk.row(copy).parent_id) == (None, source.session_id)


def test_copies_that_grow_in_turn_are_not_each_others_parent(desk):
    talk = records.chat("One", "Two", "Three", "Four")
    first, second = desk.load(*talk[:2]), desk.load(*talk, name=COPY)
    desk.load(*talk)
    assert (desk.row(first).parent_id, desk.row(second).parent_id) == (None, first.session_id)


def formats_saying(word):
    pi_call = {"type": "toolCall", "id": "c1", "name": "bash", "arguments": {"command": word}}
    pi_answer = {"role": "assistant", "content": [pi_call], "usage": {"input": 7, "output": 2}}
    codex = [
        records.codex("session_meta", id=OTHER_SESSION),
        records.event("task_started"),
        records.said("user", word),
        records.item("function_call", call_id="call_1", name="shell", arguments=word),
        records.token_count(total=(9, 0, 1), last=(9, 0, 1)),
    ]
    steps = [
        {"step_id": 1, "source": "user", "message": word},
        {"step_id": 2, "source": "agent", "message": word, "metrics": {"prompt_tokens": 3}},
    ]
    return {
        f"{records.SESSION}.jsonl": errand(command=word),
        "pi.jsonl": [records.pi_header(), records.pi("message", "e1", None, message=pi_answer)],
        "codex.jsonl": codex,
        "atif.json": [{"schema_version": "ATIF-v1.6", "agent": {"name": "a"}, "steps": steps}],
    }


def stored_claims():
    with closing(open_log(Settings.load()).database) as database:
        return database.rows("SELECT scope, holder FROM claims")


def test_what_outlasts_an_erasure_does_not_depend_on_what_was_said(desk):
    """If it did, someone who has the keys could test a guess of the erased text against it."""
    book, tallies = desk.book, []
    for word, remove in (("secret", book.delete_session), ("public", book.erase_session)):
        rows = [desk.row(desk.load(*it, name=name)) for name, it in formats_saying(word).items()]
        for row in rows:
            remove(row.id)
        claims = set(map(tuple, stored_claims()))
        assert claims.isdisjoint((row.owner, row.id) for row in rows)
        tallies.append({scope for scope, _ in claims if scope.startswith("counted:")})
    assert tallies[0] == tallies[1] != set()


def test_a_result_that_follows_a_copied_call_closes_it(desk):
    desk.load(*errand()[:3])
    copy = desk.load(*errand()[:3], tool_result("r", "b", "call_1", "Done"), name=COPY)
    assert (desk.row(copy).open_call_ids, desk.row(copy).tool_call_count) == ([], 0)


@pytest.mark.usefixtures("either_write_path")
@pytest.mark.parametrize(
    ("sample", "word", "right"),
    [
        ("backgrounded", "Quillon", (700, 70, None, 1)),
        ("pi-fork", "eclair", (1100, 110, 1.5, 1)),
    ],
)
def test_the_field_samples_of_copies_are_right_in_any_order(new_tenant, field, sample, word, right):
    files = sorted((field / sample).rglob("*.jsonl"))
    for order in (files, *permutations(files)):
        book = new_tenant().client("ada")
        for paths in [order] if order is files else zip(order):
            list(Importer(book).run_all(discover(paths)))
        [total], rows = book.usage(), list(book.sessions())

        assert (total.input_tokens, total.output_tokens, total.cost_usd, total.tool_calls) == right
        assert sum(row.tool_call_count for row in rows) == 1
        assert sum(row.usage.input_tokens for row in rows) == right[0]
        assert len(hits(book, word)) == 1
        [original] = [row for row in rows if not row.parent_id]
        assert {row.parent_id for row in rows} == {None, original.id}
        assert all(row.title for row in rows)
