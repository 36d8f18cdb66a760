"""A run of opencode becomes a case, which passes in another home until the model changes."""

import json
import subprocess

import pytest
from junitparser import Failure, JUnitXml

from tests.interop import peers
from tests.interop.model import serving
from tests.processes import COMMAND, wait_until
from tests.runner.rig import configure, rigged
from tests.trials.conftest import Shop

pytestmark = pytest.mark.interop


def test_a_recorded_run_is_a_regression_test_on_another_machine(tmp_path, cli):
    (here := tmp_path / "here").mkdir()
    (there := tmp_path / "there").mkdir()
    shop, case, report = Shop(here, here / "home"), there / "proof.yaml", there / "junit.xml"

    def run_the_case():
        command = [*COMMAND, "--home", there / "home", "test", case, "--harness", "opencode"]
        command += ["--junit", report]
        ran = subprocess.run(command, cwd=there / "clone", capture_output=True, text=True)
        [suite] = JUnitXml.fromfile(str(report))
        [tested] = suite
        return ran, suite, tested

    with serving() as model:
        harnesses = {"opencode": peers.opencode(tmp_path, model.url)}
        workspaces = {"shop": {"path": shop.path, "worktree": True}}
        with rigged(here, harnesses=harnesses, workspaces=workspaces) as rig:
            wait_until(lambda: not any(it.problem for it in rig.book.harnesses()), 90)
            session = rig.book.create_session().id
            rig.book.append(session, {"role": "user", "text": "The word is magic-plum"})
            earlier = rig.book.append(session, {"role": "assistant", "text": "Noted."})
            run = rig.start("touch proof", session, workspace="shop")
            rig.book.answer(rig.asked(run), "allow_once")
            rig.answer_to(run)
            adding = ["cases", "add", f"{session}@{earlier.version}", "--output", case]
            cli("--home", here / "home", *adding)
        checked = "\nexpect:\n  commands: ['test -e proof', 'grep 2 price']\n"
        case.write_text(case.read_text().replace("\nexpect:\n", checked))
        shop.commit("3")
        shop.git("clone", "-q", ".", there / "clone")
        configure(there / "home", harnesses=harnesses)
        model.requests.clear()

        ran, suite, tested = run_the_case()
        assert (ran.returncode, suite.tests, tested.is_passed) == (0, 1, True), ran
        assert "magic-plum" in json.dumps(next(it for it in model.requests if it.get("tools")))

        model.deltas = lambda _request: [{"content": "I would rather \x1b[31mnot\x00."}]
        ran, suite, tested = run_the_case()

    [failure] = tested.result
    assert (ran.returncode, suite.failures, suite.errors, type(failure)) == (1, 1, 0, Failure)
    assert "expects bash as tool call 1, but the agent made no calls" in failure.message
    assert failure.message in ran.stdout
    assert not (there / "clone/proof").exists()
