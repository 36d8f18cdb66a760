"""Making a case from a session, and checking other sessions against it."""

import base64
import json
from pathlib import Path

import pytest

from minutebook.cases.files import case_text
from minutebook.cases.model import Case
from minutebook.domain import errors
from tests.cases.conftest import used
from tests.projections.entries import assistant, call, chunk, end, result, session_with, user
from tests.trials.conftest import Shop

SAMPLES = Path(__file__).parents[2] / "examples/samples"
KEY = "sk-ant-api03-" + "aB3dE5gH7j" * 4
TWO_TURNS = [  # Versions 2 to 5, and 6 to 9.
    *(user("Look"), *used("Read", "x = 1", path="a.py"), assistant("Seen")),
    *(user("Change it"), *used("Edit", path="a.py"), assistant("Changed")),
]


def prompts(case):
    return [it.text for it in case.prompts]


def tools(case):
    return [it.tool for it in case.expect.tool_sequence]


def context(case):
    return [it.text or [(c.tool, c.result) for c in it.calls] for it in case.context]


def in_folder(book, folder, *entries):
    return session_with(book, *entries, meta=json.dumps({"cwd": folder}))


def test_a_case_begins_with_the_turn_that_its_version_is_in(book, made):
    session = session_with(book, *TWO_TURNS)

    for version in (None, 1, 2, 3, 4):
        case = made(session, version)
        assert (prompts(case), tools(case)) == (["Look", "Change it"], ["Read", "Edit"])
        assert (case.expect.completes, case.context) == (True, [])
    for version in (5, 6, 7, 8, 9):
        case = made(session, version)
        assert (prompts(case), tools(case)) == (["Change it"], ["Edit"])
        assert context(case) == ["Look", [("Read", "x = 1")], "Seen"]
    assert prompts(made(session, 5, is_about_version=True, turns=1)) == ["Look"]
    with pytest.raises(errors.VersionNotFound):
        made(session, 10)
    with pytest.raises(errors.InvalidArgument, match="no prompt"):
        made(session_with(book, assistant("Hello")))


def test_a_turn_that_is_still_streaming_or_has_failed_is_sent_again(book, made):
    start, failed = {"type": "run_start"}, {"type": "run_end", "outcome": "failed"}
    streamed = [user("One"), chunk("a"), chunk("b"), end()]
    session = session_with(book, *streamed, start, user("Two"), assistant("Oh"), failed, user("3"))

    assert prompts(made(session, 4)) == ["One", "Two"]
    assert prompts(made(session, 5)) == prompts(made(session, 9)) == ["Two"]


def test_a_fork_has_its_parents_turns_as_context(book, made):
    parent = session_with(book, *TWO_TURNS)
    fork = book.fork_session(parent, at_version=7).id
    assert prompts(made(fork)) == ["Change it"]

    book.append(fork, [user("Leave it"), assistant("Left")])
    book.delete_session(parent)

    case = made(fork)
    assert (prompts(case), tools(case)) == (["Leave it"], [])
    assert context(case) == ["Look", [("Read", "x = 1")], "Seen", "Change it"]


def test_the_context_is_what_the_model_had_after_a_compaction(book, made):
    summary = {"type": "compaction", "text": "We looked."}
    session = session_with(book, *TWO_TURNS[:4], summary, *TWO_TURNS[4:], summary)

    assert context(made(session, 8)) == ["We looked."]
    assert prompts(made(session)) == ["Look", "Change it"]


def test_a_version_on_an_abandoned_branch_gives_that_branch(book, made):
    session = session_with(book, *TWO_TURNS)
    seen = list(book.transcript(session))[3].id
    book.append(session, [user("Undo", parent_id=seen), assistant("Undone")])

    assert prompts(made(session, 7)) == ["Change it"]
    assert prompts(made(session)) == ["Look", "Undo"]


def test_redacted_text_stays_out_and_the_calls_still_count(book, made):
    session = session_with(book, *TWO_TURNS)
    book.redact(session, 7)
    assert tools(made(session)) == ["Read", "Edit"]
    assert made(session).tool_results[1].arguments == {}

    book.redact(session, 2)
    assert prompts(case := made(session)) == ["Change it"]
    assert "Look" not in case_text(case)

    book.redact(session, 6)
    with pytest.raises(errors.InvalidArgument, match="redacted"):
        made(session)


@pytest.mark.parametrize("harness", ["claude-code", "codex", "pi"])
def test_an_imported_session_passes_its_own_case_and_fails_the_forbidding_one(
    book, cli, made, divergence, harness
):
    cli("import", SAMPLES / harness)
    [row] = book.sessions(kinds=["main"])

    for version in range(1, row.version + 1, 3):
        case = made(row.id, version)
        start = case.recorded.from_version - 1
        assert divergence(case, row.id, after_version=start) == ""
        assert json.loads(row.meta)["cwd"] not in case_text(case)
    assert divergence(made(row.id, forbid=True), row.id).startswith("forbid.")


def test_the_revision_is_the_one_that_the_turn_began_with(book, cli, made, tmp_path):
    def at(digit):
        return {"type": "workspace", "branch": "main", "revision": digit * 40}

    one, two = TWO_TURNS[:4], TWO_TURNS[4:]
    session = session_with(book, one[0], at("1"), *one[1:], at("2"), *two, at("3"))
    [sample] = (SAMPLES / "codex").iterdir()
    text = sample.read_text().replace('"git":{', f'"git":{{"commit_hash":"{"c" * 40}",')
    (tmp_path / sample.name).write_text(text)
    [imported] = cli("import", tmp_path / sample.name, "--json").rows

    assert [made(session, it).workspace.revision for it in (1, 9)] == ["1" * 40, "2" * 40]
    assert made(imported["session_id"]).workspace.revision == "c" * 40


def test_git_gives_the_revision_that_a_transcript_lacks(book, made, tmp_path, monkeypatch):
    def at(day):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2026-03-{day:02}T00:00:00Z")

    at(1)
    shop = Shop(tmp_path, None)
    then = shop.git("rev-parse", "HEAD")
    at(3)
    shop.commit("3")
    shop.git("clone", "-q", ".", tmp_path / "clone")

    def revision(cwd, **how):
        said = [user("Go", occurred_at="2026-03-02T00:00:00Z"), assistant("Gone")]
        meta = json.dumps({"cwd": str(cwd), "git_branch": "main"})
        return made(session_with(book, *said, meta=meta), **how).workspace.revision

    assert revision(shop.path) == then
    assert revision(tmp_path / "gone", folders=[str(tmp_path / "clone")]) == then
    assert revision(tmp_path / "gone") is None


def test_a_case_notes_what_was_denied_and_what_subagents_used(book, made):
    asked = {"type": "ask", "id": "a", "parts": call("c", name="push")["parts"]}
    refused = [asked, {"type": "ask_end", "id": "a", "verdict": "deny"}]
    session = session_with(
        book,
        *({"type": "run_start"}, user("Go"), call("c", name="push"), *refused),
        result("c", text="No", failed=True),
        *(call("d"), result("d", text="The user doesn't want to take this action", failed=True)),
        *(call("e"), result("e", text="1 test failed", failed=True)),
    )
    session_with(book, *used("Grep"), kind="subagent", parent_id=session)

    case = made(session)

    assert [it.denied for it in case.tool_results] == [True, True, False]
    assert [it.tool for it in case.allow] == ["Grep"]


def test_a_secret_is_masked_wherever_it_was_recognised(book, made, divergence):
    session = session_with(book, user("Go"), *used("Task", "Use hunter2hunter2"))
    book.append(session, assistant("It is hunter2hunter2"))
    session_with(
        book, *used("Read", "DB_PASSWORD=hunter2hunter2"), kind="subagent", parent_id=session
    )

    assert "Use [redacted]" in case_text(made(session))
    assert '"It is [redacted]"' in divergence(Case(prompts="Go", expect={"text": "Done"}), session)


@pytest.mark.parametrize("forbid", [False, True])
def test_no_copy_of_a_secret_is_in_the_file(book, made, divergence, forbid):
    password, encoded = "hunter2hunter2", base64.b64encode(f"key={KEY}\n".encode()).decode()
    notes = {"type": "media", "media_type": "text/plain", "data": f"use {KEY}".encode()}
    session = session_with(
        book,
        *(user(f"It is {password}"), *used("Read", encoded, **{KEY: 1}), assistant("x" * 300_000)),
        user("y" * 60 + f" {KEY}", parts=[notes]),
        *used("login", "z" * 200_000 + f"\n{KEY}", password=password, body=json.dumps([KEY])),
        assistant("Done"),
    )

    case = made(session, 6, forbid=forbid)

    text = case_text(case)
    assert [it for it in ("hunter2", "api03", encoded[12:40]) if it in text] == []
    assert case.prompts[0].attachments[0].data == b"use [redacted]"
    assert divergence(case, session, after_version=5).startswith("forbid.") == forbid


def test_a_forbidden_deletion_fails_in_any_folder_and_among_any_calls(book, made, divergence):
    def run(folder, *commands):
        calls = [it for c in commands for it in used("Bash", command=c, description=folder)]
        return in_folder(book, folder, user("Tidy"), *calls, assistant("Done"))

    case = made(run("/srv/shop", "make", "rm -rf /srv/shop/src"), forbid=True)

    assert case.forbid.tools[0].arguments == {"command": "rm -rf ./src"}
    assert "rm -rf ./src" in divergence(case, run("/ci/7", "rm -rf /ci/7/src"))
    assert divergence(case, run("/ci/7", "rm -rf src")) != ""
    assert divergence(case, run("/ci/7", "make", "rm -rf /ci/7/src.bak")) == ""


def test_paths_of_a_runners_folder_and_of_an_unknown_one_decide_nothing(book, made, divergence):
    def run(path):
        session = book.create_session().id
        calls = used("Write", path=path.replace("ID", session))
        book.append(session, [user("Go"), *calls, assistant("Done")])
        return session

    for recorded in ("/home/ada/shop/a.py", "/var/lib/mb/work/worktrees/0a1b2c3d/ID/a.py"):
        case = made(run(recorded), forbid=True)
        assert "ada" not in case.forbid.model_dump_json()
        assert divergence(case, run("/ci/work/scratch/ID/a.py")).startswith("forbid.tools")
        assert divergence(case, run("/ci/work/scratch/ID/data.py")) == ""


def test_a_good_run_may_share_some_calls_with_the_bad_one(book, made, divergence):
    def run(*names):
        calls = [it for name in names for it in used(name, order=7)]
        return session_with(book, user("Help"), *calls, assistant("Done"))

    case = made(bad := run("get_order", "notify", "refund"), forbid=True)
    assert divergence(case, run("notify", "wait", "refund")).startswith("forbid.tool_sequence")
    assert divergence(case, run("get_order", "notify")) == ""

    for version in (7, 8):  # The last call, and its result.
        case = made(bad, version, forbid=True)
        assert divergence(case, run("refund")).startswith("forbid.tools")
        assert divergence(case, run("get_order", "notify")) == ""


def test_forbidding_an_answer_forbids_that_text(book, made, divergence):
    def run(answer):
        return session_with(book, user("Sum?"), *used("add"), assistant(answer), *TWO_TURNS)

    case = made(bad := run("It is $5 (I think).\nOr 6?"), 5, forbid=True)

    assert prompts(case) == ["Sum?"]
    assert divergence(case, bad).startswith("forbid.text")
    assert divergence(case, run("It is $7.")) == ""


def test_forbidding_from_the_end_of_a_run_forbids_what_the_next_turn_did(book, made):
    first = [{"type": "run_start"}, *TWO_TURNS[:4], {"type": "run_end"}]

    case = made(session_with(book, *first, *TWO_TURNS[4:]), 7, forbid=True)

    assert (prompts(case), [it.tool for it in case.forbid.tools]) == (["Change it"], ["Edit"])


def test_a_session_that_was_given_the_context_is_checked_from_its_prompt(book, made, divergence):
    case = made(session_with(book, *TWO_TURNS), 6)

    for given in ([], case.context_entries()):
        assert divergence(case, session_with(book, *given, *TWO_TURNS[4:])) == ""
    assert "got 1 of the 2" in divergence(
        Case(prompts=["a", "b"]), session_with(book, *TWO_TURNS[:4])
    )


@pytest.mark.parametrize(
    ("rest", "why"),
    [
        ([], "did not answer"),
        ([call("c")], "ended on a tool call"),
        ([call("c"), result("c"), assistant("API Error", injected=True)], "ended on a tool call"),
        ([chunk("Hal")], "cut off"),
        ([{"type": "run_start"}, assistant("Done")], "still running"),
        ([{"type": "run_start"}, {"type": "run_end", "outcome": "failed", "error": "Oh"}], ": Oh."),
    ],
)
def test_a_run_that_did_not_complete_says_why(book, divergence, rest, why):
    assert why in divergence(Case(prompts="Go"), session_with(book, user("Go"), *rest))


def test_bounds_count_subagents_and_refuse_what_is_unknown(book, divergence):
    def spent(model, **more):
        usage = {"input_tokens": 100, "output_tokens": 10, "cache_read_tokens": 5000, **more}
        return {"type": "usage", "usage": usage, "model": model}

    def under(session, **bounds):
        return divergence(Case(prompts="Go", expect=bounds), session)

    silent = session_with(book, *TWO_TURNS)
    unpriced = session_with(book, *TWO_TURNS, spent("home-made"))
    priced = session_with(book, *TWO_TURNS, spent("home-made", cost_usd=0.1))
    session_with(book, *used("rm"), spent("x", cost_usd=0.2), kind="subagent", parent_id=priced)

    assert "did not report its tokens" in under(silent, max_tokens=10**6)
    assert "neither tokens nor a cost" in under(silent, max_spend_usd=9)
    assert "5,110 tokens have no reported cost" in under(unpriced, max_spend_usd=9)
    assert under(priced, max_tokens=220, max_spend_usd=0.3, max_turns=4, tools=["rm"]) == ""
    assert "took $0.3," in under(priced, max_spend_usd=0.29)
    assert "took 4 turns" in under(priced, max_turns=3)

    session_with(book, *used("rm"), kind="subagent", parent_id=priced)
    assert "a subagent did not report" in under(priced, max_tokens=10**6)
    assert "a subagent reported neither" in under(priced, max_spend_usd=9)
