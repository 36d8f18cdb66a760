"""The real Claude Code, Codex and pi open what `sessions resume` writes, with its command."""

import json
import os
import shlex
import subprocess

import pytest

from tests.interop import peers
from tests.interop.resuming_model import ASK, COMMAND, SIGNATURE, serving

pytestmark = pytest.mark.interop

# How each agent answers one prompt and exits.
OPTIONS = {
    "claude": "-p --model claude-sonnet-4-6 --tools=Bash --allowedTools=Bash",
    "codex": "exec --skip-git-repo-check",
    "pi": "-p --provider mock --model m",
}
# How it answers the prompts $1 and $2 in one session. pi, which starts slowly, takes both.
TWO_TURNS = {
    "claude": 'claude "$1" && claude --continue "$2"',
    "codex": 'codex "$1" && codex resume --last "$2"',
    "pi": 'pi "$1" "$2"',
}
HARNESS = {"claude": "claude-code", "codex": "codex", "pi": "pi"}
# Each of the others would reach beyond loopback.
QUIET = ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER")
QUIET += ("DISABLE_ERROR_REPORTING", "PI_OFFLINE")
CODEX_CONFIG = """
model = "m"
model_provider = "mock"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, shell_snapshot = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", wire_api = "responses" }}
"""


class Machine:
    """A home with the three agents set up, and a folder to work in."""

    def __init__(self, home, folder, url, agent):
        self.home, self.cwd = home, home / folder
        for path in (self.cwd, home / "bin", home / ".codex", home / ".pi/agent"):
            path.mkdir(parents=True)
        (self.cwd / "order.txt").write_text("4411: shipped")
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=url))
        mock = {"baseUrl": url, "api": "anthropic-messages", "apiKey": "none"}
        models = {"providers": {"mock": mock | {"models": [{"id": "m"}]}}}
        (home / ".pi/agent/models.json").write_text(json.dumps(models))
        program = shlex.quote(peers.program(HARNESS[agent]))
        (home / "bin" / agent).write_text(f'#!/bin/sh\nexec {program} {OPTIONS[agent]} "$@"\n')
        (home / "bin" / agent).chmod(0o700)
        self._env = {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}"}
        self._env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none"}
        self._env |= {"HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1", **dict.fromkeys(QUIET, "1")}

    def run(self, script, *prompts, cwd=None):
        """A busy machine makes an agent slow to start, so only the test's own timeout applies."""
        ran = subprocess.run(
            ["sh", "-c", script, "sh", *prompts],
            env=self._env,
            cwd=cwd or self.cwd,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, ran.stderr + ran.stdout


def blocks(history):
    """What was said, with its role. It leaves out what the agent adds about its own machine."""
    found = []
    for item in history:
        content = item.get("content") or [item]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            block = {k: v for k, v in block.items() if k != "cache_control"}
            if isinstance(block.get("content"), str):
                block["content"] = block["content"].partition("\n\n<system-reminder>")[0]
            is_added = block.get("text", "").lstrip().startswith(("<", "# AGENTS"))
            if not (is_added or item.get("role") in ("developer", "system")):
                found.append((item.get("role"), block))
    return found


def texts(history):
    return [block["text"].strip() for _, block in blocks(history) if "text" in block]


@pytest.mark.parametrize("agent", OPTIONS)
def test_an_agent_resumes_from_the_middle_of_its_session(agent, cli, book, tmp_path, monkeypatch):
    with serving() as (url, histories):
        first = Machine(tmp_path / "first", "shop", url, agent)
        first.run(TWO_TURNS[agent], ASK, "Now cancel it.")
        monkeypatch.setenv("HOME", str(first.home))
        cli("import")
        [parent] = book.sessions()
        middle = next(it for it in book.transcript(parent.id) if it.text == "Noted.").version
        recorded = blocks(histories[-1])[:-1]

        # Claude Code shortens the name of a long folder, and counts an emoji as two characters.
        folder = "it's $HOME; 🛒" + "x" * 200 * (agent == "claude")
        second = Machine(tmp_path / "second", folder, url, agent)
        monkeypatch.setenv("HOME", str(second.home))
        command = cli("sessions", "resume", f"{parent.id}@{middle}", "--cwd", second.cwd).output
        second.run(f'{command.strip()} "$1"', "Thank you.", cwd=tmp_path)

    assert blocks(histories[-1])[:-1] == recorded
    assert texts(histories[-1]) == [ASK, "Noted.", "Thank you."]
    assert SIGNATURE in json.dumps(recorded)
    assert "4411: shipped" in json.dumps(recorded)

    cli("import")
    [fork] = book.sessions(parent_id=parent.id)
    assert (fork.relation, fork.forked_at_version) == ("fork", middle)
    assert (fork.usage.input_tokens, fork.usage.output_tokens, fork.tool_call_count) == (100, 7, 0)
    messages = [it for it in book.transcript(fork.id) if it.is_prompt or it.text == "Noted."]
    assert [(it.text, it.inherited, it.abandoned) for it in messages] == [
        (ASK, True, False),
        ("Noted.", True, False),
        ("Thank you.", False, False),
        ("Noted.", False, False),
    ]
    assert [it.input_tokens for it in book.usage()] == [400]

    book.erase_session(parent.id)
    stored = b"".join(
        it for file in book.sources(fork.id) for it in book.read_source(fork.id, file)
    )
    assert b"Thank you." in stored
    assert not any(it.encode() in stored for it in (ASK, "4411: shipped", SIGNATURE))


def test_claude_code_gets_an_attached_file_as_it_was(cli, book, tmp_path, monkeypatch):
    with serving() as (url, histories):
        first = Machine(tmp_path / "first", "shop", url, "claude")
        (first.cwd / "notes.txt").write_text("The marmot sleeps.")
        first.run('claude "$1"', "Remember @notes.txt for me.")
        assert "The marmot sleeps." in json.dumps(histories[-1])
        monkeypatch.setenv("HOME", str(first.home))
        cli("import")
        [parent] = book.sessions()

        second = Machine(tmp_path / "second", "shop", url, "claude")
        monkeypatch.setenv("HOME", str(second.home))
        command = cli("sessions", "resume", parent.id, "--cwd", second.cwd).output
        second.run(f'{command.strip()} "$1"', "Thank you.")

    assert json.dumps(histories[-1]).count("The marmot sleeps.") == 1
    cli("import")
    [fork] = book.sessions(parent_id=parent.id)
    files = book.sources(fork.id)
    assert b"marmot" not in b"".join(it for file in files for it in book.read_source(fork.id, file))


@pytest.mark.parametrize("agent", OPTIONS)
def test_an_agent_resumes_a_session_of_the_sdk(agent, cli, book, tmp_path, monkeypatch):
    call = {"type": "tool_call", "call_id": "call 1", "name": "shop.read", "arguments": COMMAND}
    result = {"type": "tool_result", "call_id": "call 1", "text": "4411: shipped"}
    session = book.create_session()
    entries = [{"role": "user", "text": ASK}, {"role": "assistant", "parts": [call]}]
    entries += [{"role": "tool", "parts": [result]}, {"role": "assistant", "text": "Shipped."}]
    book.append(session.id, [*entries, {"role": "assistant", "parts": [call | {"call_id": "2"}]}])

    with serving() as (url, histories):
        machine = Machine(tmp_path / "laptop", "shop", url, agent)
        monkeypatch.setenv("HOME", str(machine.home))
        monkeypatch.chdir(machine.cwd)
        command = cli("sessions", "resume", session.id, "--harness", HARNESS[agent]).output
        machine.run(f'{command.strip()} "$1"', "Thank you.")

    assert texts(histories[-1]) == [ASK, "Shipped.", "Thank you."]
    _, (_, called), (_, answered), _, _ = blocks(histories[-1])
    assert called["name"] == "shop_read"
    assert called.get("call_id", called.get("id")) == answered.get(
        "call_id", answered.get("tool_use_id")
    )
    assert "4411: shipped" in json.dumps(answered)
