"""Requests generated from the served OpenAPI document, valid and not, against a full server."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from minutebook.gateways.http.routes import ENDPOINTS
from tests.console.scene import furnish, staged

pytestmark = [pytest.mark.interop, pytest.mark.timeout(1200)]

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"
ENDLESS = ["Watch", "WatchAll"]


def test_no_request_finds_a_server_error(tmp_path):
    brief = {"POLL_SECONDS": 1, "REPLY_SECONDS": 1}
    with staged(tmp_path, limits=brief) as rig:
        made = furnish(rig)
        # With made-up ids alone, nearly every request would stop at a 404.
        known = {"session_id": made.session, "stream_id": made.session, "proposal_id": made.staged}
        known |= {"schedule_id": made.schedule, "service_id": made.service}
        lines = [f'"path.{name}" = "{id_}"' for name, id_ in known.items()]
        (tmp_path / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))

        def fuzz(*selection):
            command = [
                *(Path(sys.executable).with_name("schemathesis"), "run", "--no-color"),
                *(f"http://{rig.server.http}/v1/openapi.json", "--checks", CHECKS),
                *("--header", f"Authorization: Bearer {rig.server.token}"),
                # Never the coverage phase: on this document it does not end, and exhausts memory.
                *("--phases", "examples,fuzzing", "--max-examples", "10", "--seed", "7"),
                *("--suppress-health-check", "all", "--request-timeout", "60", *selection),
            ]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout[-20_000:] + done.stderr
            return int(done.stdout.partition("Tested:")[2].split()[0])

        last = "Delete|Erase|Clear|Redact|Cleanup"  # They take away what the others work on.
        tested = fuzz("--exclude-operation-id-regex", f"{last}|Watch")
        tested += fuzz("--include-operation-id-regex", last)
        logged = map(json.loads, rig.server.log.read_text().splitlines())
    assert tested == len(ENDPOINTS) - len(ENDLESS)
    assert [it for it in logged if it["level"] == "error"] == []
