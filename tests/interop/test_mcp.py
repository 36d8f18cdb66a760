"""The official MCP client, configured as docs/developers/mcp.md says, against a running server."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.processes import COMMAND
from tests.projections.entries import assistant, session_with, user

pytestmark = pytest.mark.interop

PAGE = (Path(__file__).parents[2] / "docs/developers/mcp.md").read_text()


def example(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def documented_tools():
    section = PAGE.partition("\n## Tools\n")[2].partition("\n## ")[0]
    first_cells = re.findall(r"^\| `.*?\|", section, re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(first_cells)))


@pytest.fixture
def configured(server, tmp_path):
    """The page's configuration, with the token that the page's command issues."""
    _, *issuing = shlex.split(example("sh"), comments=True)
    issued = subprocess.run([*COMMAND, *issuing, "--json"], check=True, stdout=subprocess.PIPE)
    entry = json.loads(example("json"))["mcpServers"]["minutebook"]
    ours = {
        "MINUTEBOOK_SERVER": server.grpc,
        "MINUTEBOOK_TOKEN": json.loads(issued.stdout)["secret"],
    }
    env = {name: ours[name] for name in entry["env"]}
    env |= {"HOME": str(tmp_path / "agent"), "PATH": str(Path(sys.executable).parent)}
    env |= {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
    return StdioServerParameters(command=entry["command"], args=entry["args"], env=env)


async def test_the_official_client_lists_and_calls_every_tool(server, configured):
    called = set()

    async def call(tool, /, **arguments):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        called.add(tool)
        return json.loads(result.content[0].text)

    with server.client(latest=True) as book:
        async with Client(configured) as client:
            listed = {tool.name for tool in (await client.list_tools()).tools}
            said = [user("When do we ship?"), assistant("On Fridays 🚢")]
            source = session_with(book, *said, title="Shipping")
            of = {"session_id": source}

            [row] = (await call("list_sessions", since="1h ago"))["sessions"]
            assert (row["id"], row["title"]) == (source, "Shipping")
            assert (await call("get_session", **of))["message_count"] == 2
            messages = (await call("read_transcript", **of))["messages"]
            assert [it["text"] for it in messages] == [it["text"] for it in said]
            [hit] = (await call("search", text="fridays"))["hits"]
            whole = await call("read_message", **of, version=hit["version"])
            assert whole == {"text": "On Fridays 🚢", "next_offset": None}
            assert (await call("list_events", **of))["events"][0]["type"] == "session.created"

            cited = [f"{source}@{hit['version']}"]
            staged = await call("stage_proposal", key="ship-day", value="Friday", evidence=cited)
            assert (await call("list_proposals", states=["staged"]))["proposals"] == [staged]
            assert (await call("list_memory"))["memory"] == []
            book.decide_proposal(staged["id"], "approve", expected_version=1, reason="Confirmed")
            shown = await call("get_proposal", proposal_id=staged["id"])
            assert (shown["state"], shown["evidence"][0]["quote"]) == ("promoted", "On Fridays 🚢")
            [fact] = (await call("list_memory"))["memory"]
            assert (await call("search_memory", text="SHIP friday"))["memory"] == [fact]
            assert (await call("get_memory", key=fact["key"]))["value"] == "Friday"
            [revision] = (await call("memory_history", key="ship-day"))["revisions"]
            assert (revision["reason"], revision["proposal_id"]) == ("Confirmed", staged["id"])

            score = await call("add_score", **of, name="helpful", value=False)
            assert (score["value"], score["model_labelled"]) == (False, True)
            assert (await call("list_scores", **of))["scores"] == [score]
            await call("withdraw_score", **of, name="helpful")
            assert list(book.scores(source)) == []

            when = {"cron": "30 9 * * MON", "timezone": "Europe/Berlin"}
            previewed = await call("preview_schedule", **when, after="2030-01-01", count=1)
            assert previewed == {"times": ["2030-01-07T09:30:00+01:00"]}
            made = await call("create_schedule", name="triage", prompt="Look", harness="h", **when)
            assert book.get_schedule(made["id"]).choices.mode == "plan"
            assert (await call("list_schedules"))["schedules"] == [made]
            await call("update_schedule", name="triage", new_name="weekly", prompt="Look again")
            assert (await call("get_schedule", name="weekly"))["prompt"] == "Look again"
            assert (await call("pause_schedule", name="weekly"))["state"] == "paused"
            assert (await call("resume_schedule", name="weekly"))["state"] == "active"
            await call("delete_schedule", name="weekly")
            assert list(book.schedules()) == []

    assert called == listed
    assert documented_tools() == listed


async def test_a_members_token_reaches_nobody_elses_session(server, configured):
    with server.client() as book:
        theirs = book.create_session(owner=book.create_token("ada").token.principal.id).id
    async with Client(configured) as client:
        refused = await client.call_tool("get_session", {"session_id": theirs})
        listed = await client.call_tool("list_sessions", {})
    assert (refused.is_error, refused.content[0].text[:17]) == (True, "session_not_found")
    assert json.loads(listed.content[0].text)["total"] == 0


@pytest.mark.parametrize(
    ("mode", "version"),
    [("auto", "2026-07-28"), ("2026-07-28", "2026-07-28"), ("legacy", "2025-11-25")],
)
async def test_the_official_client_gets_the_protocol_that_it_asks_for(configured, mode, version):
    async with Client(configured, mode=mode) as client:
        assert client.protocol_version == version
        assert "search" in {tool.name for tool in (await client.list_tools()).tools}
        assert not (await client.call_tool("list_sessions", {})).is_error
