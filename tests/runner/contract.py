"""What every agent's runs must do. A subclass gives the fixtures `harness` and `sent`."""

import json
import re

import pytest

from tests.hooks import Hook
from tests.processes import wait_until
from tests.runner.rig import descendants, is_alive, rigged, usable

HERE = {"harness": "it", "workspace": "here"}


class Contract:
    mcp_servers = {}
    sandbox = "auto"

    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory, harness):
        with rigged(tmp_path_factory.mktemp("contract")) as rig:
            (here := rig.folder / "here").mkdir()
            rig.settings = {
                "harnesses": {"it": harness | {"concurrency": 1}},
                "workspaces": {"here": {"path": here}},
                "mcp_servers": cls.mcp_servers,
                "lease_seconds": 6,
                "sandbox": usable(cls.sandbox),
            }
            rig.runner(**rig.settings)
            wait_until(lambda: not any(it.problem for it in rig.book.harnesses()), 90)
            yield rig

    def test_the_answer_is_streamed(self, rig):
        run = rig.start(f"wait {rig.gates / 'gate'}", **HERE)
        assert rig.until(run, "output_started").content["text"] == "Waiting."
        assert list(rig.book.transcript(run.session_id))[-1].streaming
        (rig.gates / "gate").touch()
        assert rig.answer_to(run) == "Waiting. Over."
        assert rig.until(run, "run_started").facts["sandbox"] == usable(self.sandbox) != "none"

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
        assert rig.said(run).count("and on ") >= 2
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

    def test_a_webhook_gets_the_instruction_the_prototype_and_the_message_in_order(self, rig, sent):
        prototype = rig.start("Remember magic-fact", **HERE)
        rig.answer_to(prototype)
        service = rig.book.create_service(
            "Desk",
            instruction="You are magic-instruction",
            context=prototype.session_id,
            mcp_servers=list(self.mcp_servers),
            routing="single",
        )
        hook = Hook(rig.server.http, service.id, rig.book.rotate_secret(service.id))

        def answer_to(message):
            where = hook.post(message).headers["location"]
            return wait_until(
                lambda: (it := hook.get(where, wait_seconds=30)).status == 200 and it, 90
            )

        first = answer_to("recall magic-message").body
        assert first["text"] == "magic-instruction magic-fact magic-message"
        turns = [
            re.findall(r"magic-[a-z]+", json.dumps(turn)) for turn in sent(first["session_id"])
        ]
        assert [*filter(None, turns)] == [["magic-instruction", "magic-fact"], ["magic-message"]]
        rig.book.delete_session(prototype.session_id)
        assert answer_to("recall magic-more").body["text"].endswith(f"{first['text']} magic-more")

    def test_a_reflected_fact_reaches_sessions_only_while_it_is_promoted(self, rig):
        def recalled():
            return rig.answer_to(run := rig.start("recall", **HERE)), run.session_id

        def decide(decision, version):
            rig.book.decide_proposal(proposal, decision, expected_version=version, reason="So")

        source = rig.start("Remember magic-hazel", **HERE)
        rig.answer_to(source)
        attempt = rig.book.reflect(source.session_id).id
        done = wait_until(lambda: (it := rig.book.get_attempt(attempt)).version > 1 and it, 90)
        assert (done.state, done.error) == ("proposed", "")
        [proposal] = done.proposal_ids
        assert recalled()[0] == "Nothing"

        decide("approve", 1)
        answer, influenced = recalled()
        assert answer == "magic-hazel"
        decide("undo", 2)
        assert recalled()[0] == "Nothing"

        _, why = rig.book.explain_memory("code-word")
        assert [row.id for row in why.sessions] == [influenced]
        assert why.proposal.evidence[0].quote == "Remember magic-hazel"
