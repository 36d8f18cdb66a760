"""What a user installs works outside the checkout, with nothing but its own dependencies."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.console.conftest import Browser
from tests.processes import wait_until

pytestmark = [pytest.mark.interop, pytest.mark.timeout(900)]

REPOSITORY = Path(__file__).parents[2]
# Taken before HOME becomes a scratch folder, since pip's settings and cache may be there.
INSTALLING = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
SAID = {"user": "Why does the walrus test fail?", "assistant": "It imports the wrong module."}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel_from_the_sdist(folder):
    run(sys.executable, "-m", "build", "--outdir", folder, REPOSITORY, cwd=folder, env=INSTALLING)
    [wheel] = folder.glob("*.whl")
    return wheel


def git_url(_folder):
    return f"git+{REPOSITORY.as_uri()}"


def write_transcript(path):
    records = [
        {
            "type": role,
            "sessionId": "7b0c1c0e-5f0a-4d0e-9a51-3c1f6f1d2a10",
            "uuid": role,
            "parentUuid": "user" if role == "assistant" else None,
            "timestamp": "2026-01-05T10:00:00.000Z",
            "message": {"role": role, "content": [{"type": "text", "text": text}]},
        }
        for role, text in SAID.items()
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.mark.parametrize("source", [wheel_from_the_sdist, git_url])
def test_a_fresh_install_imports_and_answers_in_process_and_as_a_server(source, tmp_path, home):
    programs = tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", programs.parent)
    constraints = REPOSITORY / "constraints.txt"
    run(programs / "pip", "install", "-c", constraints, source(tmp_path), env=INSTALLING)
    write_transcript(tmp_path / "session.jsonl")
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}}

    def minutebook(*words):
        printed = run(programs / "minutebook", "--json", *words, **outside)
        return [json.loads(line) for line in printed.splitlines()]

    def check_queries():
        [row] = minutebook("sessions", "list")
        assert (row["title"], row["harness"]) == (SAID["user"], "claude-code")
        assert {m["role"]: m["text"] for m in minutebook("sessions", "show", row["id"])} == SAID
        assert {hit["session_id"] for hit in minutebook("search", "walrus")} == {row["id"]}

    minutebook("import", "session.jsonl")
    check_queries()
    with subprocess.Popen([programs / "minutebook", "serve"], **outside) as server:
        try:
            wait_until((home / "server.json").exists)
            check_queries()
            announced = SimpleNamespace(**json.loads((home / "server.json").read_text()))
            browser = Browser(announced, announced.token)
            assert SAID["user"] in browser.get("/").text
            assert browser.get("/static/console.js").ok
            assert browser.get("/v1/openapi.json").ok
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0
