import json
import os
import re
import subprocess
import sys

import pytest

from tests.importers.desk import ROOT, Desk
from tests.interop.frameworks.anthropic_model import anthropic_model
from tests.interop.frameworks.record import holding

pytestmark = pytest.mark.interop

# Nothing else is passed on, so that no credential of whoever runs the tests reaches a framework.
INHERITED = ("PATH", "HOME", "MINUTEBOOK_HOME")


def run_example(page, folder, then="", **environment):
    [example] = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/developers" / page).read_text(), re.DOTALL
    )
    example += then
    environment |= {name: os.environ[name] for name in INHERITED}
    command = [sys.executable, "-c", example]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


@pytest.mark.parametrize("page", ["openai-agents.md", "langgraph.md", "adk.md"])
def test_an_example_runs_with_no_server(page, tmp_path):
    run_example(page, tmp_path)


def test_claude_code_resumes_from_the_store_and_its_own_file_adds_nothing(server, tmp_path):
    with anthropic_model() as (requests, environment):
        run_example("claude-agent-sdk.md", tmp_path, **environment)

    resumed = json.dumps([it for it in requests if "And another." in json.dumps(it)])
    assert "Name a colour." in resumed
    assert "Teal." in resumed
    with server.client() as book:
        [before] = book.sessions()
        [file] = (tmp_path / ".claude" / "projects").rglob("*.jsonl")
        [report] = Desk(book, tmp_path).run(file)
        [after] = book.sessions()
    assert (report.status, report.session_id) == ("imported", before.id)
    assert (after.message_count, after.usage) == (before.message_count, before.usage)
    assert (after.usage.output_tokens, after.project) == (14, tmp_path.name)


def test_claude_code_resumes_without_what_is_redacted(server, tmp_path):
    redacting = """
with Client() as book:
    book.redact(row.id, [it for it in book.transcript(row.id) if it.is_prompt][-1].version)
asyncio.run(ask("A third.", resume=session_id))
"""
    with anthropic_model() as (requests, environment):
        run_example("claude-agent-sdk.md", tmp_path, redacting, **environment)

    resumed = json.dumps([it for it in requests if "A third." in json.dumps(it)])
    assert ("Name a colour." in resumed, "And another." in resumed) == (True, False)
    with server.client() as book:
        [row] = book.sessions()
        assert holding(book, f"claude-code:{row.harness_session_id}", "And another.") == []
