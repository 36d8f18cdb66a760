"""opencode and fast-agent under the runner, and acpx through the recorder."""

import json
import os
import re
import shlex
import subprocess

import pytest

from minutebook.plugins import HarnessSettings
from minutebook.testing import check_harness
from tests.interop import peers
from tests.interop.model import serving
from tests.processes import COMMAND, wait_until
from tests.runner.contract import HERE, Contract

pytestmark = pytest.mark.interop


@pytest.fixture(scope="module")
def model():
    with serving() as endpoint:
        yield endpoint


@pytest.fixture
def sent(model):
    """The turns of the last request for an answer that reached the model."""
    return lambda _session_id: [it for it in model.requests if it.get("tools")][-1]["messages"]


class RealAgent(Contract):
    skipped_rules = []

    def test_it_passes_the_harness_suite(self, harness):
        command = list(map(str, harness["command"]))
        report = check_harness(
            HarnessSettings(**harness | {"command": command, "sandbox": self.sandbox})
        )
        assert [it.rule for it in report.outcomes if it.status != "passed"] == self.skipped_rules

    def test_it_investigates_a_session_through_mcp(self, rig):
        target = rig.book.create_session().id
        rig.book.append(target, {"role": "user", "text": "The cause was magic-cache"})
        row = rig.book.debug(target, "Please investigate", harness=HERE["harness"])

        def is_over():
            for asked in rig.book.interactions(row.id):
                rig.book.answer(asked, "allow_once")
            return not rig.book.get_session(row.id).run_id

        wait_until(is_over, 90)
        assert list(rig.book.transcript(row.id))[-1].text == "Done. magic-cache"


class TestOpencode(RealAgent):
    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, tmp_path_factory, model):
        return peers.opencode(tmp_path_factory.mktemp("opencode"), model.url)

    def test_its_modes_and_models_are_offered_and_used(self, rig):
        [offered] = [it for it in rig.book.harnesses() if it.online]
        assert (offered.modes, offered.models) == (["default", "plan"], ["mock/m", "mock/other"])
        run = rig.start("Say hello", **HERE, mode="plan", model="mock/other")
        rig.answer_to(run)
        row = rig.book.get_session(run.session_id)
        assert (row.provider, row.model) == ("mock", "mock/other")
        assert (row.usage.input_tokens, row.usage.output_tokens) == (100, 7)

    def test_in_plan_mode_even_an_allowed_command_changes_nothing(self, rig):
        run = rig.start("touch planned", **HERE, mode="plan")
        rig.book.answer(rig.asked(run), "allow_once")
        rig.answer_to(run)
        [result] = rig.results(run.session_id)
        assert re.search("Read-only file system|Permission denied", result.text)
        assert not (rig.folder / "here/planned").exists()

    def test_it_goes_on_in_a_new_process_when_it_leaves_plan_mode_in_mid_turn(self, rig):
        rig.until(run := rig.start("ramble", **HERE, mode="plan"), "output_continued")
        rig.book.configure_session(run.session_id, mode="default")
        assert rig.answer_to(run).endswith("Hello from the model.")

    def test_it_compacts(self, rig):
        run = rig.start("Say hello", **HERE)
        rig.answer_to(run)
        assert rig.ending(rig.book.compact_session(run.session_id)) == ("completed", "end_turn")


class TestOpencodeUnderLandlock(TestOpencode):
    sandbox = "landlock"


class TestFastAgent(RealAgent):
    mcp_servers = {"files": peers.touch_server()}
    # With no MCP server it has no tools, and the scripted model then answers at once.
    skipped_rules = ["cancel"]

    @pytest.fixture(scope="class")
    @classmethod
    def harness(cls, tmp_path_factory, model):
        return peers.fast_agent(tmp_path_factory.mktemp("fast-agent"), model.url)


class TestFastAgentUnderLandlock(TestFastAgent):
    sandbox = "landlock"


@pytest.mark.parametrize(
    ("flag", "verdict"), [("--approve-all", "allow_once"), ("--deny-all", "deny")]
)
def test_acpx_is_recorded_with_its_verdict(tmp_path, server, model, flag, verdict):
    agent = peers.opencode(tmp_path, model.url)
    (here := tmp_path / "shop").mkdir()
    through = shlex.join([*COMMAND, "acp", "--", *agent["command"]])
    options = ["--agent", through, flag, "--timeout", "90", "--format", "json"]
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "MINUTEBOOK_HOME")}
    ran = subprocess.run(
        [peers.program("acpx"), *options, "exec", "touch proof"],
        cwd=here,
        env=kept | agent["set_env"],
        capture_output=True,
        text=True,
    )
    seen = [json.loads(line) for line in ran.stdout.splitlines()]
    assert seen[-1]["result"]["stopReason"] == "end_turn", ran.stderr
    assert (here / "proof").exists() == (verdict == "allow_once")

    with server.client(latest=True) as book:
        [row] = book.sessions()
        assert (row.harness, row.project, row.state) == ("opencode", "shop", "completed")
        parts = [part for message in book.transcript(row.id) for part in message.parts]
        assert [part.type for part in parts[:3]] == ["text", "tool_call", "tool_result"]
        assert (parts[0].text, parts[1].name) == ("touch proof", "bash")
        assert json.loads(parts[1].arguments)["command"] == "touch proof"
        [answered] = book.events(row.id, types=["session.interaction_answered"])
        assert (answered.facts["verdict"], answered.facts["by"]) == (verdict, "editor")
