"""Playback and investigations, as real processes."""

import json
import subprocess

import pytest

from minutebook.domain import limits
from tests.console.scene import staged
from tests.importers.desk import BUNDLED, Desk
from tests.processes import COMMAND, wait_until
from tests.projections.entries import assistant, session_with, user
from tests.runner.rig import AGENT, configure

IT = {"harness": "it"}
USED = {"type": "usage", "usage": {"input_tokens": 100, "output_tokens": 7}}
FORM = json.dumps({"properties": {"size": {"type": "string", "enum": ["s", "l"]}}})


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with staged(tmp_path_factory.mktemp("debugging")) as rig:
        yield rig


def playing(rig, session, *options):
    return [*COMMAND, "--home", str(rig.server.home), "playback", session, *options]


@pytest.fixture(scope="module")
def taped(rig):
    """A session with an approval and a question, and a runner that plays it as `tape`."""
    run = rig.start("touch file", **IT)
    rig.book.answer(rig.asked(run), "allow_once")
    rig.answer_to(run)
    rig.book.answer(
        rig.asked(run := rig.start(f"ask {FORM}", run.session_id)), "allow_once", answer="l"
    )
    rig.answer_to(run)
    rig.answer_to(rig.start("Say hello", run.session_id))
    rig.runner(harnesses={"tape": {"command": playing(rig, run.session_id, "--at-once")}})
    return run.session_id


def replayed(rig, source, version=1, answers=(), **options):
    row = rig.book.replay(source, version, harness="tape", **options)
    for verdict, answer in answers:
        rig.book.answer(
            wait_until(lambda: next(rig.book.interactions(row.id), None)), verdict, answer=answer
        )
    wait_until(lambda: not rig.book.get_session(row.id).run_id)
    *_, ended = rig.book.events(row.id, types=["session.run_ended"])
    return row.id, (ended.content or {}).get("text", "")


def test_a_playback_gives_the_same_session_and_executes_nothing(rig, taped):
    before = list(rig.folder.rglob("file"))
    copy, error = replayed(rig, taped, answers=[("allow_once", ""), ("allow_once", "l")])
    found = rig.book.diff_sessions(taped, copy)
    assert (error, found.first, found.same_turns) == ("", [], 3)
    assert list(rig.folder.rglob("file")) == before


def test_a_subagent_is_played_in_its_own_session_with_its_approval(rig):
    run = rig.start("delegate touch proof", **IT)
    rig.book.answer(rig.asked(run), "allow_once")
    rig.answer_to(run)
    rig.runner(harnesses={"team": {"command": playing(rig, run.session_id, "--at-once")}})

    copy = rig.book.replay(run.session_id, harness="team").id
    rig.book.answer(wait_until(lambda: next(rig.book.interactions(copy), None)), "allow_once")
    wait_until(lambda: not rig.book.get_session(copy).run_id)

    [helper], [played] = (
        rig.book.sessions(parent_id=it, kinds=["subagent"]) for it in (run.session_id, copy)
    )
    assert rig.book.diff_sessions(run.session_id, copy).first == []
    assert rig.book.diff_sessions(helper.id, played.id).first == []
    assert (played.title, played.spawn_call_id, played.state) == ("Helper", "spawn", "completed")
    assert (played.tool_call_count, helper.usage.output_tokens, played.usage.output_tokens) == (
        1,
        7,
        0,
    )


def test_a_fork_is_played_from_its_own_turn(rig, taped):
    last = [it for it in rig.book.transcript(taped) if it.is_prompt][-1]
    assert rig.book.diff_sessions(taped, replayed(rig, taped, last.version)[0]).first == []


@pytest.mark.parametrize(
    ("options", "said"),
    [
        (
            {"prompt": "rm file"},
            "turn 1, version 3: the prompt was 'touch file', and is now 'rm file'",
        ),
        ({"answers": [("deny", "")]}, "the verdict was 'allow', and is now 'deny'"),
        (
            {"answers": [("allow_once", ""), ("allow_once", "s")]},
            "the answer was 'l', and is now 's'",
        ),
    ],
)
def test_a_playback_says_where_a_client_departs(rig, taped, options, said):
    assert said in replayed(rig, taped, **options)[1]


@pytest.mark.parametrize("sample", ["claude-code", "codex", "pi"])
def test_an_imported_session_is_a_fixture_too(rig, tmp_path, sample):
    source = Desk(rig.book, tmp_path).run(BUNDLED[sample])[0].session_id
    rig.runner(harnesses={sample: {"command": playing(rig, source, "--at-once")}})
    copy = rig.book.replay(source, harness=sample).id
    wait_until(lambda: not rig.book.get_session(copy).run_id)
    found = rig.book.diff_sessions(source, copy)
    assert (found.right.state, found.first, found.differing_turns) == ("completed", [], 0)
    assert (found.left.usage.output_tokens > 0, found.right.usage.output_tokens) == (True, 0)
    assert found.right.usage.cost_usd == 0
    recorded, played = (
        sorted(it.tool_call_count for it in rig.book.sessions(parent_id=id_, kinds=["subagent"]))
        for id_ in (source, copy)
    )
    assert played == recorded


def test_it_keeps_the_recorded_pace_until_it_is_cancelled(rig):
    said = [("user", "Go", "00"), ("assistant", "Soon", "00"), ("assistant", "Late", "59")]
    entries = [{"role": r, "text": t, "occurred_at": f"2026-01-01T00:{m}:00Z"} for r, t, m in said]
    session = session_with(rig.book, *entries)
    with subprocess.Popen(
        playing(rig, session), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as agent:

        def send(method, **frame):
            agent.stdin.write(json.dumps({"method": f"session/{method}", **frame}).encode() + b"\n")
            agent.stdin.flush()
            return json.loads(agent.stdout.readline())

        own = {"sessionId": send("new", id=1)["result"]["sessionId"]}
        prompt = own | {"prompt": [{"type": "text", "text": "Go"}]}
        assert send("prompt", id=2, params=prompt)["params"]["update"]["content"]["text"] == "Soon"
        assert send("cancel", params=own)["result"] == {"stopReason": "cancelled"}
        assert "has ended" in send("prompt", id=3, params=prompt)["error"]["data"]["recorded"]
    assert agent.returncode == 1


def use(*calls):
    return "use " + json.dumps([{"name": name, "arguments": given} for name, given in calls])


def test_an_investigation_reads_its_target_in_pages(rig):
    other = session_with(rig.book, user("needle elsewhere"))
    texts = ["a needle", "y" * 200_000, *["z" * 1900] * 30]
    target = session_with(rig.book, *map(user, texts))
    long = list(rig.book.transcript(target))[1]
    calls = [("read_transcript", {"session_id": other}), ("search", {"text": "needle"})]
    calls += [("read_message", {"position": long.position, "offset": 199_990}), ("list_events", {})]
    calls += [("get_session", {"at_version": 99})]

    row = rig.book.debug(target, use(*calls), **IT)

    wait_until(lambda: not rig.book.get_session(row.id).run_id)
    listing, *results, failed = json.loads(list(rig.book.transcript(row.id))[-1].text)
    assert all(tool["annotations"]["readOnlyHint"] for tool in listing["tools"])
    answers = [result["content"][0]["text"] for result in results]
    assert max(map(len, answers)) <= limits.TOOL_CHARS.value
    page, found, end, events = map(json.loads, answers)
    assert (page["messages"][0]["text"], bool(page["next_cursor"])) == ("a needle", True)
    assert [hit["session_id"] for hit in found["hits"]] == [target]
    assert (end, events["events"][0]["type"]) == (
        {"text": "y" * 10, "next_offset": None},
        "session.created",
    )
    assert (failed["isError"], "version_not_found" in failed["content"][0]["text"]) == (True, True)
    assert (row.kind, row.parent_id, row.choices.workspace) == ("debug", target, None)
    rig.book.redact(target, 2)
    assert rig.book.get_session(row.id).erased


def test_with_no_server_the_commands_run_their_agents_here(cli, book, home):
    configure(home, harnesses={"it": {"command": AGENT}})
    session = session_with(book, user("Hi"), assistant("Hello from afar."))

    shown = cli("replay", session[:8], "--from-version", 1, "--harness", "it").output
    assert (
        "First difference in text, in turn 1\n- Hello from afar.\n+ Hello from the model." in shown
    )
    assert "(replay) Hi" in cli("sessions", "list").output
    assert "Hello from afar." in cli("debug", session, use(("read_transcript", {}))).output

    drawn = [
        line[:3] + line[13:].split()[0]
        for line in cli("sessions", "tree", session).output.splitlines()[1:]
    ]
    assert drawn == ["├─ replay", "└─ debug"]
    assert (
        cli("sessions", "diff", f"{session}@2", "--json").rows[0]["first"][0]["right"]
        == "Hello from afar."
    )
    assert (
        "1 different" in cli("replay", session, "--harness", "it", "--exit-code", status=1).output
    )
    same = session_with(book, user("Hi"), assistant("Hello from the model."), USED)
    assert "No difference" in cli("replay", same, "--harness", "it", "--exit-code").output
    assert "--detach" in cli("replay", same, "--exit-code", "--detach", status=1).errors
    cli("sessions", "diff", session, same, "--exit-code", status=1)
    free = session_with(book, user("Hi"), assistant("Hello from the model."))
    assert "difference in usage" in cli("sessions", "diff", same, free, "--exit-code").output
    then = cli("sessions", "list", "--at", "1h ago")
    assert (then.output, then.errors[:6]) == ("", "As of ")
