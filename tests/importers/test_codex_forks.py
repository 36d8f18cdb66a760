"""A fork's copy of its parent's history, usage records, thread names and injected text."""

from datetime import datetime, timedelta

import pytest

from minutebook.formats.codex import Codex
from tests.importers.records import TIME, codex, event, item, said, token_count

PARENT = "019c0000-1000-7000-8000-000000000000"
FORKS = ["019c0000-3000-7000-8000-000000000001", "019c0000-3000-7000-8000-000000000002"]
OLD_TURN, NEW_TURN = "019c0000-2000-7000-8000-000000000000", "019c0000-4000-7000-8000-000000000000"
START = datetime.fromisoformat(TIME)


def turn(prompt, total, last, **marks):
    return [
        event("task_started", **marks),
        codex("turn_context", model="gpt-5"),
        said("user", prompt),
        said("assistant", f"Done: {prompt}"),
        token_count(total=(total, 0, 1), last=(last, 0, 1)),
        event("task_complete"),
    ]


def timed(records, start, step):
    times = (START + timedelta(seconds=start + step * n) for n in range(len(records)))
    return [it | {"timestamp": at.isoformat()} for it, at in zip(records, times, strict=True)]


def rollout(thread, folder="sessions/2026/03/02"):
    return f"{folder}/rollout-2026-03-02T09-00-00-{thread}.jsonl"


def parent(**marks):
    return timed([codex("session_meta", id=PARENT), *turn("survey", 100, 100, **marks)], 0, 2)


def fork(number=0, *, old=None, new=None, copy_step=2, **meta):
    header = codex("session_meta", id=FORKS[number], forked_from_id=PARENT, **meta)
    copy = timed([header, *turn("survey", 100, 100, **old or {})], 100, copy_step)
    return copy + timed(turn(f"measure {number}", 150, 50, **new or {}), 200, 2)


def summary(desk):
    runs = sum(row.runs for row in desk.book.usage())
    return desk.totals()["input_tokens"], runs, sorted(it.title for it in desk.book.sessions())


@pytest.mark.parametrize(
    "evidence",
    [
        {"old": {"turn_id": OLD_TURN}, "new": {"turn_id": NEW_TURN}},
        {
            "old": {"started_at": START.timestamp()},
            "new": {"started_at": START.timestamp() + 200},
        },
        {"subagent_history_start_ordinal": 7},
        {"copy_step": 0.002},
    ],
    ids=["turn ids", "start times", "ordinals", "a burst"],
)
def test_a_fork_counts_only_its_own_turns_even_without_its_parent(desk, evidence):
    report = desk.load(*(it | {"ordinal": n} for n, it in enumerate(fork(**evidence))))

    assert summary(desk) == (50, 1, ["measure 0"])
    assert [it.inherited for it in desk.messages(report)] == [True, True, False, False]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("folder", ["sessions/2026/03/01", "archived_sessions"])
def test_forks_without_turn_ids_are_compared_with_their_parents_file(desk, folder, order):
    paths = [desk.write(*parent(), name=rollout(PARENT, folder))]
    paths += [desk.write(*fork(n), name=rollout(FORKS[n])) for n in (0, 1)]

    for path in paths[::order]:
        desk.run(path)

    assert summary(desk) == (200, 3, ["measure 0", "measure 1", "survey"])


def with_calls(records, call_id):
    """Each turn makes a call before it answers."""
    for record in records:
        if record["payload"].get("role") == "assistant":
            made = item(
                "function_call", call_id=call_id, name="shell", arguments=repr(record["payload"])
            )
            yield made | {"timestamp": record["timestamp"]}
        yield record


@pytest.mark.sqlite_only
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("call_id", ["call_1", "call_Xk7Qm2Vb9Zr4Tn6Wp8"])
def test_a_copy_that_nothing_reveals_still_counts_once(desk, order, call_id):
    def counted():
        return [(it.input_tokens, it.runs, it.tool_calls) for it in desk.book.usage()]

    for number, records in enumerate([parent(), fork(0), fork(1)][::order]):
        desk.load(*with_calls(records, call_id), name=f"{number}/thread.jsonl")

    assert counted() == [(200, 3, 3)]
    for row in desk.book.sessions():  # A reparse has the parent, and so notices the copy.
        desk.book.reparse_session(row.id)
    assert counted() == [(200, 3, 3)]


def test_a_subagent_that_copied_nothing_keeps_all_of_its_turn(desk):
    source = {"subagent": {"thread_spawn": {"parent_thread_id": PARENT}}}

    desk.load(codex("session_meta", id=FORKS[0], source=source), *turn("measure", 50, 50))

    assert summary(desk) == (50, 1, ["measure"])


def test_the_parents_total_that_a_fork_repeats_before_its_first_answer_is_inherited(desk):
    started, context, prompt, *rest = turn("measure", 150, 50, turn_id=NEW_TURN)
    header = codex("session_meta", id=FORKS[0], forked_from_id=PARENT, history_base={"at": 7})
    repeated = token_count(total=(100, 0, 1), last=(100, 0, 1))

    desk.load(header, started, context, prompt, repeated, *rest)

    assert summary(desk) == (50, 1, ["measure"])


def usage_record(response, tokens):
    usage = {"input_tokens": tokens, "cached_input_tokens": 0, "output_tokens": 1}
    return codex("token_usage_record", thread_id=PARENT, response_id=response, usage=usage)


FIRST, SECOND = usage_record("resp_1", 10), usage_record("resp_2", 20)
COMPACTION = usage_record("resp_3", 500)
FIRST_TOTAL = token_count(total=(10, 0, 1), last=(10, 0, 1))
SECOND_TOTAL = token_count(total=(30, 0, 2), last=(20, 0, 1))


@pytest.mark.parametrize(
    "records",
    [
        [FIRST, FIRST_TOTAL, COMPACTION, FIRST_TOTAL, SECOND, SECOND_TOTAL],
        [FIRST_TOTAL, FIRST, COMPACTION, SECOND_TOTAL, SECOND],
        [FIRST, SECOND, FIRST_TOTAL, SECOND_TOTAL, COMPACTION],
        [FIRST_TOTAL, COMPACTION, SECOND_TOTAL],
        [FIRST, COMPACTION, COMPACTION, SECOND],
    ],
    ids=["as written", "total first", "totals late", "some without records", "no totals"],
)
def test_each_request_counts_once_from_its_record_or_from_the_total(desk, records):
    desk.load(codex("session_meta", id=PARENT), *records)

    assert (desk.totals()["input_tokens"], desk.totals()["output_tokens"]) == (530, 3)


def test_requests_with_the_same_usage_count_separately(desk):
    desk.load(codex("session_meta", id=PARENT), FIRST, usage_record("resp_2", 10))

    assert desk.totals()["input_tokens"] == 20


def index(desk, *names):
    lines = [{"id": PARENT, "thread_name": name, "updated_at": TIME} for name in names]
    return desk.write(*lines, name="session_index.jsonl")


@pytest.mark.parametrize("imported", ["session_index.jsonl", "sessions", "."])
def test_a_thread_that_is_renamed_in_the_index_gets_its_new_name_once(desk, imported):
    index(desk, "Old name")
    report = desk.load(*parent(), name=rollout(PARENT))
    assert desk.row(report).title == "Old name"

    index(desk, "Old name", "New name")
    desk.run(desk.folder / imported)
    renamed = desk.row(report)
    desk.run(desk.folder / imported)

    assert (renamed.title, desk.row(report).version) == ("New name", renamed.version)


def test_a_reparse_keeps_a_name_from_the_index(desk):
    named = event("thread_name_updated", thread_name="In the rollout")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Codex, "_event", lambda *_: ())
        report = desk.load(*parent(), named, name=rollout(PARENT))
    desk.run(index(desk, "Spring invoices"))

    done = desk.book.reparse_session(report.session_id)

    assert (done.runs, done.title_changed, desk.row(report).title) == (1, False, "Spring invoices")


def test_a_name_from_the_index_does_not_replace_one_that_a_person_gave_in_minutebook(desk):
    report = desk.load(*parent(), name=rollout(PARENT))
    desk.book.update_session(report.session_id, title="Mine")

    desk.run(index(desk, "Theirs"))

    assert desk.row(report).title == "Mine"


def test_a_damaged_line_of_the_index_is_reported_and_the_rest_is_read(desk):
    report = desk.load(*parent(), name=rollout(PARENT))
    path = index(desk, "Spring invoices")
    path.write_bytes(b"{half\n" + path.read_bytes())

    [of_index] = desk.run(path)

    assert (of_index.damaged_lines, desk.row(report).title) == (1, "Spring invoices")


def test_an_exported_thread_keeps_its_name(desk, cli, tmp_path):
    index(desk, "Spring invoices")
    report = desk.load(*parent(), name=rollout(PARENT))
    cli("sessions", "export", report.session_id, "--format", "original", "--output", tmp_path / "x")
    desk.book.delete_session(report.session_id)

    desk.run(tmp_path / "x")

    assert [session.title for session in desk.book.sessions()] == ["Spring invoices"]


@pytest.mark.parametrize(
    ("text", "title"),
    [
        ('<future_context source="goal">Go on</future_context>', "Fix it"),
        ("<app-context>a</app-context>\n<more_notes>b</more_notes>\n", "Fix it"),
        ("<some_plugins>a</some_plugins>\n# AGENTS.md instructions for /srv\nBe brief", "Fix it"),
        ("<open_page>a</open_page> Why is it red?", "Why is it red?"),
        ("# Files mentioned by the user:\n## a.py\n## My request for Codex:\nWhy?", "Why?"),
        ("<task>Paint it</task>", "<task>Paint it</task>"),
        ("Is <my-button>OK</my-button> valid?", "Is <my-button>OK</my-button> valid?"),
        ("<half_open> is a tag", "<half_open> is a tag"),
    ],
)
def test_unknown_wrappers_are_the_harnesss_and_a_persons_tags_are_not(desk, text, title):
    report = desk.load(codex("session_meta", id=PARENT), said("user", text), said("user", "Fix it"))

    first = desk.messages(report)[0]
    assert (desk.row(report).title, first.text, first.injected) == (title, text, title == "Fix it")


@pytest.mark.parametrize(
    ("text", "kind", "injected"),
    [("<bug_report>Red</bug_report>", "user.text", False), ("It is noon", "time.reminder", True)],
)
def test_codexs_own_label_says_who_wrote_a_text(desk, text, kind, injected):
    record = said("user", text)
    record["payload"]["internal_chat_message_metadata_passthrough"] = {"content_item_kinds": [kind]}

    report = desk.load(codex("session_meta", id=PARENT), record)

    assert desk.messages(report)[0].injected == injected
