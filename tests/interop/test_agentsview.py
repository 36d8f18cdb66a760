"""Spend agrees with agentsview's to the cent, on transcripts that real agents wrote."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.processes import COMMAND

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "transcripts"
FOLDERS = {
    "claude-code": ".claude/projects/samples",
    "codex": ".codex/sessions/2026/01/01",
    "pi": ".pi/agent/sessions/samples",
}
pytestmark = [
    pytest.mark.interop,
    pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared/samples/transcripts is absent"),
]


def laid_out(home):
    """Puts each sample where its agent would, under a name that agentsview accepts."""
    for agent, folder in FOLDERS.items():
        (home / folder).mkdir(parents=True)
        for sample in (SAMPLES / agent).glob("*.jsonl"):
            name = sample.name
            if agent == "codex":
                id_ = re.search(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", sample.read_text())
                name = f"rollout-2026-01-01T00-00-00-{id_[0] if id_ else sample.stem}.jsonl"
            shutil.copy(sample, home / folder / name)
    return [home / folder for folder in FOLDERS.values()]


def agentsview(home, *arguments):
    environment = {
        "HOME": str(home),
        "PATH": os.defpath,
        "TZ": "UTC",
        "AGENTSVIEW_NO_DAEMON": "1",
        "AGENTSVIEW_TELEMETRY_ENABLED": "0",
        "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
    }
    program = Path(sys.executable).with_name("agentsview")
    return subprocess.check_output([program, *arguments], env=environment)


def test_each_day_and_model_costs_the_same(book, tmp_path):
    subprocess.run([*COMMAND, "import", *laid_out(laptop := tmp_path / "laptop")], check=True)
    agentsview(laptop, "sync")
    report = json.loads(agentsview(laptop, "usage", "daily", "--all", "--offline", "--json"))

    rows = {
        (day["date"], it["modelName"]): it
        for day in report["daily"]
        for it in day["modelBreakdowns"]
    }
    theirs = {key: it["cost"]["microdollars"] / 1e6 for key, it in rows.items()}
    ours = {
        (it.day, it.model): it for it in book.usage(by=["day", "model"]) if it.spend_usd is not None
    }
    assert ours.keys() == theirs.keys()
    assert book.usage_page().total.unpriced_tokens == 0

    # agentsview leaves out three of this session's requests. Our tokens are those of the last
    # running total that Codex itself wrote, and with those three requests the costs agree.
    codex = ("2025-10-21", "gpt-5-codex")
    recorded = (SAMPLES / "codex/v0.47-pomodoro.jsonl").read_text()
    last = json.loads(re.findall(r'"total_token_usage":(\{.*?\})', recorded)[-1])
    row = ours[codex]
    assert row.input_tokens + row.cache_read_tokens == last["input_tokens"]
    assert row.output_tokens == last["output_tokens"]
    assert row.output_tokens - rows[codex]["outputTokens"] == 108 + 1807 + 1951
    theirs[codex] += ((4990 + 8054 + 5373) * 1.25 + 3968 * 0.125 + (108 + 1807 + 1951) * 10) / 1e6

    # pi reported the costs of these three responses. agentsview ignores them, and has no price.
    pi = ("2026-07-09", "glm-1")
    assert theirs[pi] == 0
    theirs[pi] = 0.0165 + 0.022 + 0.033

    spend = {key: row.spend_usd for key, row in ours.items()}
    assert spend == pytest.approx(theirs, abs=0.00001)  # It rounds each request to a microdollar.
    assert f"{book.usage_page().total.spend_usd:.2f}" == f"{sum(theirs.values()):.2f}"
