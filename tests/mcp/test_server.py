"""What is on offer, and what becomes of bad input."""

import io
import json
import subprocess
import sys

import pytest
from mcp_types.methods import validate_server_result

from minutebook.domain import limits
from minutebook.mcp import tool_sets
from minutebook.mcp.server import Server, serve
from tests.mcp.conftest import Agent, learn
from tests.processes import COMMAND
from tests.projections.entries import session_with, user

OF_A_SESSION = {"get_session", "read_transcript", "read_message", "list_events", "search"}


def writers(agent):
    return {name for name, it in agent.tools().items() if not it["annotations"]["readOnlyHint"]}


def test_one_session_has_five_tools_and_none_writes(book):
    agent = Agent(tool_sets.for_session(book, book.create_session().id))
    assert (set(agent.tools()), writers(agent)) == (OF_A_SESSION, set())


def test_unless_schedules_are_allowed_the_only_writes_are_staging_and_scoring(book):
    agent = Agent(tool_sets.for_owner(book))
    assert writers(agent) == {"stage_proposal", "add_score", "withdraw_score"}
    assert [name for name in agent.tools() if "schedule" in name] == []


def test_a_session_is_never_widened_to_all(cli):
    assert "session_not_found" in cli("mcp", "--session", "", status=1).errors
    assert "not both" in cli("mcp", "--session", "a", "--allow-schedules", status=1).errors


def test_no_value_of_any_argument_gets_an_uncoded_failure(book, agent):
    session = session_with(book, user("Hello"))
    learn(book, "day", "Friday")
    book.create_schedule("daily", "Look", cron="@daily", harness="h")
    sound = {"session_id": session, "key": "day", "value": "v", "evidence": [session], "text": "a"}
    sound |= {"proposal_id": "p", "name": "daily", "prompt": "Look", "cron": "@daily"}
    odd = [None, -1, 0, 10**12, 10**30, "", "\ud800\0", "x" * 30_000, [""], {"\ud800": 1}]
    failures = []
    for name, tool in agent.tools().items():
        schema = tool["inputSchema"]
        base = {field: sound[field] for field in schema["required"]}
        for field in [*schema["properties"], "unknown"]:
            for value in odd:
                text, failed = agent.result(name, base | {field: value})
                if failed and text.startswith("internal"):
                    failures.append((name, field, repr(value)[:20]))
    assert failures == []


def test_a_refusal_has_a_code_and_names_the_argument(agent):
    assert agent.refused("get_session").startswith("invalid_argument: session_id")
    assert agent.refused("list_sessions", until="soon").startswith("invalid_argument: until")
    assert agent.refused("list_sessions", owner="*").startswith("invalid_argument: owner")
    assert agent.refused("get_session", session_id="gone").startswith("session_not_found")


def test_an_unexpected_failure_is_a_result_that_quotes_nothing(book, agent, monkeypatch, capsys):
    monkeypatch.setattr(book, "list_sessions", lambda **_: {}["private words"])
    said, logged = agent.refused("list_sessions"), capsys.readouterr().err
    assert (said[:9], "KeyError" in logged) == ("internal:", True)
    assert "private" not in said + logged


def test_a_bad_line_gets_one_error_and_the_next_is_served(monkeypatch, capsysbinary):
    ping = b'{"id": 7, "method": "ping"}\n'
    lines = b"\xff\n[]\n" + b" " * limits.REQUEST_BYTES.value + ping + ping
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines)))
    serve(lambda: Server([]))
    answers = map(json.loads, capsysbinary.readouterr().out.splitlines())
    assert [it["id"] or it["error"]["code"] for it in answers] == [-32700, -32600, -32600, 7]


def test_it_sees_what_another_process_writes_after_its_own_write(book):
    source = session_with(book, user("We ship on Fridays"))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "mcp"], **pipes) as child:

        class Piped:
            def respond(self, line):
                child.stdin.write(line + b"\n")
                child.stdin.flush()
                return json.loads(child.stdout.readline())

        agent = Agent(Piped())
        staged = agent("stage_proposal", key="day", value="Friday", evidence=[source])
        assert (agent("list_sessions")["total"], agent("list_memory")["memory"]) == (1, [])

        book.decide_proposal(staged["id"], "approve", expected_version=1, reason="True")
        book.append(source, user("And Mondays"))
        book.create_session()

        assert agent("list_sessions")["total"] == 2
        assert agent("get_memory", key="day")["value"] == "Friday"
        assert len(agent("read_transcript", session_id=source)["messages"]) == 2
        assert len(agent("search", text="Mondays")["hits"]) == 1
    assert child.returncode == 0


def stateless(server, method, version="2026-07-28", **params):
    """A request as it is from 2026-07-28 on: with no handshake, and with its version."""
    meta = {"protocolVersion": version, "clientCapabilities": {}}
    params["_meta"] = {f"io.modelcontextprotocol/{name}": it for name, it in meta.items()}
    return server.respond(json.dumps({"id": 1, "method": method, "params": params}).encode())


@pytest.mark.parametrize("method", ["server/discover", "tools/list", "tools/call"])
def test_each_result_fits_the_official_schema_of_2026_07_28(book, method):
    answer = stateless(tool_sets.for_owner(book), method, name="list_sessions")
    validate_server_result(method, "2026-07-28", answer["result"])
    assert answer["result"]["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "minutebook"


def test_a_request_of_an_unknown_version_is_told_the_known_ones_and_does_nothing():
    error = stateless(Server([]), "tools/list", "2099-01-01")["error"]
    assert (error["code"], error["data"]["requested"]) == (-32022, "2099-01-01")
    assert error["data"]["supported"][:2] == ["2026-07-28", "2025-11-25"]
    assert stateless(Server([]), "tools/list", 7)["error"]["code"] == -32602
