"""What every agent's runs must do. A subclass gives the `harness` fixture."""

import pytest

from tests.processes import wait_until
from tests.runner.rig import descendants, is_alive, rigged

HERE = {"harness": "it", "workspace": "here"}


class Contract:
    @pytest.fixture(scope="class")
    def rig(self, tmp_path_factory, harness):
        with rigged(tmp_path_factory.mktemp("contract")) as rig:
            (here := rig.folder / "here").mkdir()
            home = {"HOME": str(rig.folder), **harness.get("set_env", {})}
            rig.settings = {
                "harnesses": {"it": harness | {"set_env": home, "concurrency": 1}},
                "workspaces": {"here": {"path": here}},
                "lease_seconds": 6,
            }
            rig.runner(**rig.settings)
            wait_until(lambda: not any(it.problem for it in rig.book.harnesses()), 90)
            yield rig

    def test_the_answer_is_streamed(self, rig):
        run = rig.start("Say hello", **HERE)
        assert rig.answer_to(run) == "Hello from the model."
        kinds = [event.type.removeprefix("session.") for event in rig.book.follow(run)]
        assert kinds.index("run_started") < kinds.index("output_started")
        assert kinds.index("output_continued") < kinds.index("output_closed")

    def test_a_tool_runs_only_once_it_is_allowed(self, rig):
        run = rig.start("touch allowed", **HERE)
        asked = rig.asked(run)
        assert "allowed" in next(it.arguments for it in asked.parts if it.type == "tool_call")
        assert rig.book.get_session(run.session_id).state == "awaiting"
        assert not (rig.folder / "here/allowed").exists()
        rig.book.answer(asked, "allow_once")
        assert rig.answer_to(run) == "Done."
        assert (rig.folder / "here/allowed").exists()
        assert [result.failed for result in rig.results(run.session_id)] == [False]
        assert rig.book.get_session(run.session_id).tool_call_count == 1

    def test_a_denied_tool_does_not_run(self, rig):
        run = rig.start("touch denied", **HERE)
        rig.book.answer(rig.asked(run), "deny")
        assert rig.ending(run) == ("completed", "end_turn")
        assert not (rig.folder / "here/denied").exists()
        assert [result.failed for result in rig.results(run.session_id)] == [True]

    def test_an_approval_that_times_out_is_denied(self, rig):
        run = rig.start("touch late", **HERE, limits={"approval_seconds": 1})
        facts = rig.until(run, "interaction_answered").facts
        assert (facts["verdict"], facts["by"]) == ("deny", "expiry")
        assert rig.ending(run) == ("completed", "end_turn")
        assert not (rig.folder / "here/late").exists()

    def test_a_run_ends_at_its_time_limit(self, rig):
        session = rig.start("Say hello", **HERE)
        rig.answer_to(session)
        run = rig.start("ramble", session.session_id, limits={"seconds": 2})
        assert rig.ending(run) == ("failed", "time_limit")
        assert rig.said(run).startswith("and on ")

    def test_a_cancel_in_mid_stream_keeps_what_was_said_and_the_session(self, rig):
        run = rig.start("ramble", **HERE)
        rig.until(run, "output_continued")
        rig.book.cancel_run(run.session_id, run_id=run.run_id)
        assert rig.ending(run) == ("cancelled", "cancelled")
        assert rig.said(run).startswith("and on and on ")
        assert rig.answer_to(rig.start("Say hello", run.session_id)) == "Hello from the model."

    def test_a_killed_runner_fails_its_run_and_the_approval_outlives_it(self, rig):
        run = rig.start("touch survivor", **HERE)
        rig.asked(run)
        processes = descendants(rig.runners[-1].pid)
        assert len(processes) >= 2
        rig.runners[-1].kill()
        assert rig.ending(run) == ("failed", "lease_lost")
        wait_until(lambda: not any(map(is_alive, processes)))
        [result] = rig.results(run.session_id)
        assert "outcome unknown" in result.text

        rig.runner(**rig.settings)
        [asked] = rig.book.interactions(run.session_id)
        assert rig.book.get_session(run.session_id).state == "failed"
        assert not (rig.folder / "here/survivor").exists()
        continuation = rig.book.answer(asked, "allow_once")
        assert continuation.run_id != run.run_id
        assert rig.answer_to(continuation) == "Done."
        assert (rig.folder / "here/survivor").exists()

    def test_a_session_resumes_in_a_new_process_of_the_agent(self, rig):
        first = rig.start("Remember magic-walnut", **HERE)
        rig.answer_to(first)
        own_id = rig.book.get_session(first.session_id).harness_session_id
        rig.stop_runners()
        rig.runner(**rig.settings)
        wait_until(lambda: not any(it.problem for it in rig.book.harnesses()), 90)
        second = rig.start("recall", first.session_id)
        assert rig.answer_to(second) == "magic-walnut"
        assert rig.until(second, "run_started").facts["context"] == "native"
        assert rig.book.get_session(first.session_id).harness_session_id == own_id
        roles = [message.role for message in rig.book.transcript(first.session_id)]
        assert roles == ["user", "assistant", "user", "assistant"]

    def test_a_fork_knows_only_what_came_before_it(self, rig):
        parent = rig.start("Remember magic-early", **HERE)
        rig.answer_to(parent)
        version = rig.book.get_session(parent.session_id).version
        rig.answer_to(rig.start("Remember magic-late", parent.session_id))
        fork = rig.book.fork_session(parent.session_id, at_version=version)
        run = rig.start("recall", fork.id)
        assert rig.answer_to(run) == "magic-early"
        assert rig.until(run, "run_started").facts["context"] == "handover"
