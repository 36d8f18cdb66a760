"""Agents that hang, crash, print garbage or flood."""

import pytest

from tests.runner.rig import AGENT, is_alive, rigged

LIMITS = {"FRAME_BYTES": 2**20, "AGENT_BYTES": 4 * 2**20}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    harnesses = {
        "it": {"command": AGENT},
        "impatient": {"command": AGENT, "silence_seconds": 1},
        "loose": {"command": AGENT, "silence_seconds": 1, "sandbox": "none"},
        "mute": {"command": ["sleep", "600"], "start_seconds": 0.5},
    }
    with rigged(tmp_path_factory.mktemp("bad"), limits=LIMITS, harnesses=harnesses) as rig:
        yield rig


@pytest.mark.parametrize(
    ("how", "reason", "said"),
    [
        ("crash", "agent_exited", "status 137.\nmy last words"),
        ("error", "agent_error", "the model is away"),
        ("hang", "agent_hung", "said nothing for 1 s"),
        ("garbage", "agent_garbled", "not ACP"),
        ("line", "agent_flooded", "frame_bytes"),
        ("flood", "agent_flooded", "agent_bytes"),
        ("stderr", "agent_flooded", "agent_bytes"),
    ],
)
def test_it_fails_its_own_run_only_and_leaves_no_process(rig, how, reason, said):
    bystander = rig.start(f"wait {(gate := rig.gates / f'gate-{how}')}", harness="it")
    run = rig.start(f"misbehave {how}", harness="impatient" if how == "hang" else "it")
    ended = rig.until(run, "run_ended")
    assert (ended.facts["outcome"], ended.facts["stop_reason"]) == ("failed", reason)
    assert said in ended.content["text"]
    agent, daemon = rig.said(run).rstrip("y").split()
    assert not is_alive(agent)
    assert not is_alive(daemon)
    gate.touch()
    assert rig.answer_to(bystander) == "Waiting. Over."
    assert said not in rig.server.log.read_text()


def test_a_failed_run_is_retried_only_on_request_and_without_a_new_prompt(rig):
    run = rig.start("misbehave error", harness="it")
    assert rig.ending(run) == ("failed", "agent_error")
    assert rig.answer_to(rig.book.retry_run(run.session_id)) == "Hello from the model."
    spoken = [it.text for it in rig.book.transcript(run.session_id) if it.role == "user"]
    assert spoken.count("misbehave error") == 1


def test_waiting_for_a_person_is_not_hanging(rig):
    run = rig.start("touch a", harness="impatient", limits={"approval_seconds": 2})
    assert rig.ending(run) == ("completed", "end_turn")


def test_a_program_that_never_answers_is_offered_as_broken(rig):
    [mute] = [it for it in rig.book.harnesses() if it.name == "mute"]
    assert mute.problem == "The agent did not answer initialize in 0.5 s."


def test_an_agent_that_kills_its_guard_is_still_ended(rig):
    run = rig.start("misbehave mutiny", harness="loose")
    assert rig.ending(run)[0] == "failed"
    assert not any(map(is_alive, rig.said(run).split()))
