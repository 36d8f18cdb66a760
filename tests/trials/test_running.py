"""`minutebook test`, with our small agent."""

import json
import re
import shlex
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from minutebook import Client
from tests.processes import COMMAND, wait_until
from tests.runner.rig import is_alive
from tests.trials.conftest import tries_in

IT = ("--harness", "it")
MANUAL = Path(__file__).parents[2] / "docs/developers/regression-tests.md"


def outcomes(ran):
    return {name: (it["outcome"], it["key"]) for name, it in tries_in(ran).items()}


def test_cases_run_side_by_side_in_sandboxed_worktrees_at_their_revision(shop, cli):
    shop.configure(sandbox="auto")
    for own, other in ("ab", "ba"):
        meet = f"touch {shop.gates}/{own}; until [ -e {shop.gates}/{other} ]; do sleep 0.05; done"
        shop.case(
            own,
            f"shell {meet}; echo {own} >> price; touch {shop.path}/escaped; true",
            workspace={"revision": shop.old[:10]},
            expect={"commands": [f'test "$(cat price)" = 1{own}']},
        )

    ran = cli("test", shop.cases, *IT, "--limit", "seconds=60", "--json")

    assert outcomes(ran) == {"a": ("passed", ""), "b": ("passed", "")}
    assert shop.leftovers() == []
    [row] = cli("sessions", "list", "--label", f"case={shop.cases}/a.yaml", "--json").rows
    assert (row["id"], row["revision"]) == (tries_in(ran)["a"]["session_id"], shop.old)


def test_a_failure_names_the_first_divergence_and_the_agent_gets_the_context(shop, cli, tmp_path):
    shop.configure()
    context = [{"role": "user", "text": "It is magic-plum"}, {"role": "assistant", "text": "OK"}]
    shop.case("knows", "Hello", "recall", context=context, expect={"text": "magic-plum"})
    shop.case("strays", "touch a", expect={"tool_sequence": ["grep"], "text": "never said"})

    shown = cli("test", shop.cases, *IT, "--junit", tmp_path / "out/junit.xml", status=1).output

    assert f"PASS  {shop.cases}/knows.yaml" in shown
    assert 'Tool call 1 was touch {"name": "a"}, but the case expects grep.' in shown
    assert "never said" not in shown
    report = ElementTree.parse(tmp_path / "out/junit.xml").getroot()
    assert [report.get(it) for it in ("tests", "failures", "errors")] == ["2", "1", "0"]
    label = shown.split()[-1]
    assert len(cli("sessions", "list", "--label", label, "--json").rows) == 2


def test_a_cases_commands_are_sandboxed_even_if_the_agent_is_not(shop, cli, tmp_path):
    shop.configure(set_env={"API_KEY": "the-agents-key"})
    (private := tmp_path / "private").write_text("mine")
    commands = [f"! cat {private} #={private}", f"! touch {shop.gates}/x", 'test -z "$API_KEY"']
    shop.case("contained", "Hello", expect={"commands": [*commands, "sleep 600 & echo ok > own"]})
    shop.case("fails", "Hello", expect={"commands": ["echo broken; exit 3"]})

    found = tries_in(cli("test", shop.cases, *IT, "--json", status=1))

    assert found["contained"]["outcome"] == "passed", found
    assert found["fails"]["message"].endswith('exited with 3. Its output ends with "broken".')
    assert shop.leftovers() == []


def test_what_cannot_be_judged_is_an_error_whatever_the_case_expects(shop, cli):
    shop.configure(silence_seconds=2)
    lenient = {"expect": {"completes": False}, "forbid": {"tools": "rm"}}
    shop.case("crashes", "misbehave crash", **lenient)
    shop.case("hangs", "misbehave hang", **lenient)
    shop.case("lost", "Hello", workspace={"revision": "abc1234" * 5 + "abcde"}, **lenient)
    shop.case("elsewhere", "Hello", workspace={"branch": "main", "project": "other"}, **lenient)

    assert outcomes(cli("test", shop.cases, *IT, "--json", status=1)) == {
        "crashes": ("error", "agent_exited"),
        "hangs": ("error", "agent_hung"),
        "lost": ("error", "revision_not_found"),
        "elsewhere": ("error", "revision_not_found"),
    }
    assert shop.leftovers() == []


def test_a_case_without_a_revision_says_where_its_agent_started(shop, cli, monkeypatch):
    shop.configure()
    imported = {"branch": "main", "project": "named-otherwise"}
    shop.case("a", "shell test -e price", workspace=imported)

    in_a_clone = tries_in(cli("test", shop.cases, *IT, "--json"))["a"]
    monkeypatch.chdir(shop.cases)
    shop.case("a", "Hello", workspace=imported)

    assert in_a_clone["note"].endswith(f"from HEAD of {shop.path}.")
    assert "started in an empty folder" in cli("test", shop.cases, *IT).output


def test_a_sandboxed_agent_is_granted_what_the_recorded_one_was(shop, cli):
    shop.configure(sandbox="auto")
    calls = [
        {"tool": "touch", "arguments": {"name": "a"}},
        {"tool": "touch", "arguments": {"name": "b"}, "failed": True, "denied": True},
    ]
    made = {"commands": "test -e a -a ! -e b -a -e c"}
    shop.case("recorded", "touch a b c", tool_results=calls, expect=made)
    shop.case("new", "touch a")

    found = tries_in(cli("test", shop.cases, *IT, "--json"))

    assert (found["recorded"]["denied"], found["new"]["denied"]) == ([], ["touch"])


def test_an_agent_without_a_sandbox_is_granted_only_what_the_person_allows(shop, cli):
    shop.configure()
    calls = [{"tool": "touch", "arguments": {"name": it}} for it in ("a", "bad")]
    shop.case("asks", "touch a", allow="touch", expect={"commands": "test -e a"})
    shop.case("bad", f"touch {shop.gates}/bad", forbid={"tools": {"tool": "*", "matching": "bad"}})
    shop.case("blocked", "touch a", forbid={"tool_sequence": calls}, tool_results=calls)
    shop.case("wonders", "ask " + json.dumps({"properties": {}}), expect={"text": "decline"})

    by_default = cli("test", shop.cases, *IT, "--json", status=1)
    allowed = cli("test", shop.cases, *IT, "--allow", "touch", "--json", status=1)

    same = {"bad": ("failed", "forbid.tools"), "wonders": ("passed", "")}
    assert outcomes(by_default) == same | {
        "asks": ("failed", "expect.commands"),
        "blocked": ("error", "permission_denied"),
    }
    assert tries_in(by_default)["asks"]["denied"] == ["touch"]
    assert outcomes(allowed) == same | dict.fromkeys(["asks", "blocked"], ("passed", ""))
    assert not (shop.gates / "bad").exists()


def test_agents_are_compared_and_each_must_reach_the_pass_rate(shop, cli):
    shop.configure(names=["it", "other"])
    case = shop.case("large", "tell", expect={"text": "acme/large"})
    agents = [*IT, "--harness", "other=acme/small", "--model", "acme/large"]

    shown = cli("test", case, *agents, "--repeat", 2, "--pass-rate", "50%", status=1).output

    table = [line.split() for line in shown.splitlines()[-5:-2]]
    assert table[0] == ["CASES", "PASSED", "TRIES", "PASSED", "SPEND", "TIME", "AGENT"]
    assert [(*row[:3], row[-1]) for row in table[1:]] == [
        ("1/1", "2/2", "unknown", "it=acme/large"),
        ("0/1", "0/2", "unknown", "other=acme/small"),
    ]


def test_the_manuals_commands_run(shop, cli, monkeypatch):
    shop.configure(names=["opencode", "claude"])
    shop.case("fine", "Hello")
    monkeypatch.chdir(shop.cases.parent)
    lines = re.findall(r"^(?: +- run: )?minutebook (test .*)", MANUAL.read_text(), re.MULTILINE)

    assert [cli(*shlex.split(it)).output.count(" · try ") for it in lines] == [1, 4, 1]


def test_a_server_records_the_tries_but_its_runner_never_takes_one(shop, cli, servers, monkeypatch):
    shop.configure()
    server = servers()
    case = shop.case("here", "shell touch made", expect={"commands": "test -e made"})

    [passed] = tries_in(cli("test", case, *IT, "--json")).values()

    with Client() as book:
        assert book.get_session(passed["session_id"]).state == "completed"
        ci, ann = book.create_token("ci", role="runner"), book.create_token("ann", role="member")
    monkeypatch.setenv("MINUTEBOOK_SERVER", server.grpc)
    monkeypatch.setenv("MINUTEBOOK_TOKEN", ci.secret)
    assert outcomes(cli("test", case, *IT, "--json")) == {"here": ("passed", "")}

    monkeypatch.setenv("MINUTEBOOK_TOKEN", ann.secret)
    context = [{"role": "user", "text": "Hi"}, {"role": "assistant", "text": "OK"}]
    case = shop.case("own", "delegate Hello", context=context, workspace={"revision": shop.old})
    label = cli("test", case, *IT).output.split()[-1]
    with Client() as book:
        [row] = cli("sessions", "list", "--label", label, "--json").rows
        [helper] = book.sessions(parent_id=row["id"], kinds=["subagent"])
        said = [it.text for it in book.transcript(row["id"]) if it.role == "user"]
    assert (row["kind"], row["state"], row["revision"]) == ("replay", "completed", shop.old)
    assert (row["usage"]["input_tokens"], helper.usage.input_tokens) == (100, 100)
    assert (said, shop.leftovers()) == (["Hi", "delegate Hello"], [])


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_test_leaves_no_agent_and_no_worktree(shop, book, cli, tmp_path, how):
    shop.configure(concurrency=1)
    for name in "ab":
        shop.case(name, "misbehave hang", workspace={"revision": shop.old})
    command = [*COMMAND, "test", shop.cases, *IT, "--junit", tmp_path / "junit.xml"]

    def processes():
        said = [it for row in book.sessions() for it in book.transcript(row.id)]
        return next((it.text.split() for it in said if it.role == "assistant"), None)

    with subprocess.Popen(command, cwd=shop.path) as running:
        try:
            started = wait_until(processes, 60)
            held = shop.leftovers()
            cli("test", other := shop.case("other", "Hello"), *IT)
            assert shop.leftovers() == held
        finally:
            running.send_signal(how)

    if how == signal.SIGKILL:
        wait_until(lambda: not any(map(is_alive, started)))
        cli("test", other, *IT)
        assert shop.leftovers() == []
        return
    assert running.returncode == 130
    assert (shop.leftovers(), [*filter(is_alive, started)]) == ([], [])
    assert sorted(row.state for row in book.sessions()) == ["cancelled", "completed"]
    assert ElementTree.parse(tmp_path / "junit.xml").getroot().get("errors") == "2"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["{empty}", *IT], "has no case"),
        (["{cases}/none.yaml", *IT], "does not exist"),
        (["{cases}", "--harness", "nobody"], "has no harness nobody. It has it."),
        (["{cases}", *IT, "--model", "acme/huge"], "acme/huge"),
        (["{cases}", *IT, "--allow", "read, edit"], "--allow"),
        (["{cases}", *IT, "--pass-rate", "0"], "--pass-rate"),
        (["{cases}", *IT, "--pass-rate", "80"], "--pass-rate"),
        (["{cases}", *IT, "--workspace", "{empty}"], "git repository"),
    ],
)
def test_a_test_that_cannot_start_fails_and_replaces_an_old_report(
    shop, cli, tmp_path, words, said
):
    shop.configure()
    shop.case("fine", "Hello")
    (empty := tmp_path / "empty").mkdir()
    (report := tmp_path / "junit.xml").write_text("<testsuites tests='9' errors='0'/>")
    words = [it.format(empty=empty, cases=shop.cases) for it in words]

    assert said in cli("test", *words, "--junit", report, status=1).errors
    assert said in ElementTree.parse(report).find(".//error").get("message")


def test_a_case_is_never_overwritten_with_a_report(shop, cli):
    before = (case := shop.case("fine", "Hello")).read_text()

    assert "--junit" in cli("test", shop.cases, *IT, "--junit", case, status=1).errors
    assert case.read_text() == before
