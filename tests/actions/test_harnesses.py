"""What each harness's own records say about its calls."""

import json
from collections import Counter

import pytest

from minutebook import Client
from tests.actions.test_listing import told
from tests.counting import first_release
from tests.importers import agents
from tests.importers import records as r
from tests.importers.desk import ROOT, Desk
from tests.otlp.conftest import otlp  # noqa: F401
from tests.otlp.emitters import claude_code_without_spans, claude_file
from tests.projections.entries import call, result

SAMPLES = ROOT.parent / "shared" / "samples"
with_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples is absent")


@pytest.fixture
def desk(book, tmp_path):
    return Desk(book, tmp_path)


def decisions(book):
    """Who decided on each call, oldest first."""
    calls = {(it.session_id, it.call_id): it for it in book.actions()}
    return [it.allowed_by or f"denied by {it.denied_by}" for it in reversed(calls.values())]


def claude_turns(*steps):
    """A step is a prompt's mode, or a tool's name, its arguments and its result line's fields."""
    parent = None
    for n, step in enumerate(steps):
        if isinstance(step, str):
            yield r.user(f"r{n}", parent, f"Prompt {n}", permissionMode=step)
        else:
            tool, arguments, more = step
            yield r.assistant(f"a{n}", parent, r.tool_use(f"c{n}", tool, **arguments), **more)
            yield r.tool_result(f"r{n}", f"a{n}", f"c{n}", "done", **more)
        parent = f"r{n}"


def test_claude_code_gives_each_lines_folder_and_what_it_knows_of_approvals(desk, book):
    def decided(source, decision="accept", **more):
        return {"permissionDecision": {"source": source, "decision": decision, **more}}

    desk.load(
        *claude_turns(
            "default",
            ("Bash", {"command": "cat a.py"}, {"cwd": "/srv/shop/lib"}),
            ("Bash", {"command": "ls"}, decided("user_temporary")),
            ("Bash", {"command": "ls"}, decided("user_permanent", reasonType="rule")),
            "acceptEdits",
            ("Edit", {"file_path": "/srv/shop/b.py"}, {}),
            ("Edit", {"file_path": "/etc/hosts"}, {}),
            ("Bash", {"command": "ls"}, {}),
            "bypassPermissions",
            ("Bash", {"command": "ls"}, {}),
        )
    )

    assert told(book.actions(file="shop/lib/a.py")) == ["read /srv/shop/lib/a.py succeeded"]
    assert decisions(book) == ["unknown", "person", "policy", "mode", "unknown", "unknown", "mode"]


def test_codex_gives_each_turns_folder_its_policy_and_its_mcp_servers(desk, book):
    def ran(id_, name, arguments, output, **more):
        yield r.item("function_call", call_id=id_, name=name, arguments=arguments, **more)
        yield r.item("function_call_output", call_id=id_, output=output)

    running = "Chunk ID: 1\nWall time: 9 seconds\nProcess running with session ID 7\nOutput:\n"
    desk.load(
        r.codex("session_meta", id=r.SESSION, cwd="/srv/shop"),
        r.event("task_started"),
        r.codex("turn_context", cwd="/srv/other", approval_policy="never"),
        *ran("a", "apply_patch", "*** Begin Patch\n*** Add File: a.py\n+1\n*** End Patch", "Done"),
        r.codex("turn_context", cwd="/srv/shop", approval_policy="on-request"),
        *ran("b", "read", "{}", "ok", namespace="mcp__tracker"),
        *ran("c", "shell", {"command": ["rm", "b.py"]}, "exec command rejected by user"),
        *ran("d", "exec_command", {"cmd": "git commit"}, running),
        *ran("e", "write_stdin", {"chars": ""}, "Output:\n[main 1a2b3c4] Fix\n 2 files changed"),
    )

    assert told(book.actions(file="*.py")) == [
        "delete /srv/shop/b.py denied",
        "write /srv/other/a.py succeeded",
    ]
    assert [it.mcp_server for it in book.actions(kinds=["mcp"])] == ["tracker"]
    assert [it.call_id for it in book.blame("1a2b3c4")] == ["e"]
    assert decisions(book) == ["mode", "unknown", "denied by person", "unknown", "unknown"]


def test_copilot_cli_records_who_answered(desk, book, tmp_path):
    lines = agents.copilot_lines("chat", [agents.Turn("Go", "Now", "rm a.py", "")])
    answer = {"toolCallId": agents.uuid("chat", 0, 2), "result": {"kind": "approved"}}
    event = agents.copilot_event("chat", 1, "permission.completed", **answer)
    event["data"]["decisionSource"] = "human_response"

    desk.load(lines, json.dumps(event).encode() + b"\n", name="events.jsonl")

    assert decisions(book) == ["person"]


@pytest.mark.parametrize("kind", [*agents.FILES, *agents.DATABASES])
def test_every_document_format_gives_its_command_once(kind, desk, book, tmp_path):
    for output in (None, "gone"):
        turns = [agents.Turn("Go", "Now", "rm -rf build", output, tokens=5)]
        desk.run(agents.write(kind, tmp_path, "chat", turns))

    assert [it.command for it in book.actions(command="^rm -rf")] == ["rm -rf build"]


def test_a_runs_verdicts_name_the_person_who_gave_them(book):
    session = book.create_session().id
    book.prompt(session, "Go", harness="any")
    lease = book.claim_run("r", ["any"], lease_seconds=600).lease
    book.append(session, {"type": "run_start"}, lease=lease)
    for id_, verdict in (("a", "deny"), ("b", "allow_always"), ("c", None)):
        asked = call(id_, arguments={"command": "ls"})
        ask = {"type": "ask", "id": id_, "parts": asked["parts"]}
        book.append(session, [asked, ask], lease=lease)
        if verdict:
            book.answer(*book.interactions(), verdict)
        ended = {"type": "ask_end", "id": id_, "delivered": True}
        book.append(session, [ended, result(id_, failed=verdict == "deny")], lease=lease)

    me = book.identity().principal.id
    assert decisions(book) == ["denied by person", "person", "policy"]
    assert [it.actor for it in book.actions()] == [None, me, me]


def test_a_file_takes_the_place_of_its_telemetry(otlp, tmp_path):  # noqa: F811
    otlp.deliver(*claude_code_without_spans())
    [before] = otlp.book.actions()

    otlp.import_file(claude_file(tmp_path))
    otlp.wait()

    [after] = otlp.book.actions()
    assert (after.call_id, after.outcome) == (before.call_id, "succeeded")
    assert after.version > before.version


@with_samples
def test_claude_codes_real_telemetry_says_who_allowed_a_call(otlp):  # noqa: F811
    otlp.deliver(*sorted((SAMPLES / "otlp" / "claude-code").glob("[0-9]*")))

    [action] = otlp.book.actions(kinds=["command"])
    assert (action.outcome, action.allowed_by, action.basis) == ("succeeded", "policy", "config")


@with_samples
def test_the_public_samples_have_an_action_for_every_call(desk, book):
    desk.run(SAMPLES / "transcripts", SAMPLES / "formats")
    actions = list(book.actions())
    notes = Counter((it.harness, it.kind, it.outcome) for it in book.actions(file="notes.md"))

    assert {it.command for it in actions if it.tool == "!"} == {"ls -la", "echo hi"}
    calls = {(it.session_id, it.version, it.call_id) for it in actions if it.tool != "!"}
    assert len(calls) == sum(row.tool_calls for row in book.usage())
    assert {it.tool for it in actions if it.kind == "other"}.isdisjoint(
        {"Read", "Edit", "Write", "Bash", "shell", "apply_patch", "edit_file_v2", "view"}
    )
    # Each of these agents was given one task: to write notes.md, edit it and read it.
    for harness in ("copilot-cli", "cursor", "gemini-cli", "opencode", "pi"):
        assert notes[harness, "write", "succeeded"] == 2, harness
        assert notes[harness, "read", "succeeded"], harness
    assert {it[2] for it in notes if it[:2] == ("claude-code", "write")} == {"denied"}


@with_samples
@pytest.mark.sqlite_only
def test_a_reparse_leaves_the_actions_of_a_new_import(fresh_store, tmp_path):
    def actions(book):
        return Counter((it.call_id, *told([it])) for it in book.actions())

    files = [SAMPLES / "field" / name for name in ("advisor", "result-before-call", "pi-fork")]
    with fresh_store(), Client() as book:
        Desk(book, tmp_path).run(*files)
        right = actions(book)
    with fresh_store():
        first_release.run(first_release.unpack(tmp_path), [{}, "import", *files])
        with Client() as book:
            assert actions(book) != right
            first_release.reparse_all(book)
            assert actions(book) == right


TYPED, PRINTED = "rm notes.txt\ngit commit -am Tidy", "[main 1a2b3c4] Tidy\n 1 file changed"


@pytest.mark.parametrize(
    ("records", "outcome"),
    [
        (
            [
                r.user("a", None, "What does <bash-input>rm x</bash-input> mean?"),
                r.user("b", "a", f"<bash-input>{TYPED}</bash-input>"),
                r.user(
                    "c", "b", f"<bash-stdout>{PRINTED}</bash-stdout><bash-stderr></bash-stderr>"
                ),
            ],
            "unknown",
        ),
        (
            [
                r.codex("session_meta", id=r.SESSION, cwd="/srv/shop"),
                r.said(
                    "user",
                    f"<user_shell_command>\n<command>\n{TYPED}\n</command>\n<result>\n"
                    f"Exit code: 0\nOutput:\n{PRINTED}\n</result>\n</user_shell_command>",
                ),
            ],
            "succeeded",
        ),
        (
            [
                r.pi_header(version=3),
                r.pi_said("custom", "$ rm x", "a", None),
                r.pi_said("bashExecution", "", "b", "a", command=TYPED, output=PRINTED, exitCode=0),
            ],
            "succeeded",
        ),
        (
            [
                agents.gemini_header("one"),
                {
                    "id": "a",
                    "type": "user",
                    "timestamp": r.TIME,
                    "content": f"I ran the following shell command:\n```sh\n{TYPED}\n```\n\n"
                    f"This produced the following result:\n```\n{PRINTED}\n```",
                },
            ],
            "unknown",
        ),
    ],
    ids=["claude-code", "codex", "pi", "gemini-cli"],
)
def test_a_command_that_a_person_typed_is_an_action(desk, book, cli, records, outcome):
    report = desk.load(*records)

    [ran] = book.actions(command="^rm ")

    assert (ran.command, ran.tool, ran.allowed_by, ran.outcome) == (TYPED, "!", "person", outcome)
    assert [it.kind for it in book.blame("notes.txt")] == ["delete"]
    assert [it.version for it in book.blame("1a2b3c4")] == [ran.version]
    book.redact(report.session_id, ran.version)
    assert list(book.actions()) == []
    cli("projections", "diff", "actions")
