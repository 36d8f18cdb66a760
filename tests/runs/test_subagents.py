"""The sessions of a run's subagents are fenced by that run's lease."""

import pytest

from tests.api.calls import refused, user
from tests.runs.playing import Runner, lose


def spawn(run, owner):
    child = run.book.create_session(parent_id=run.session, owner=owner.id, runtime="acp").id
    run.append({"type": "subagent", "child_id": child})
    run.book.append(child, {"type": "run_start"}, lease=run.lease)
    return child


@pytest.mark.parametrize("gateway", ["the same", "one with a stale cache"])
def test_a_runner_that_lost_its_lease_cannot_write_to_a_subagent(
    site, ada, session, runner, elsewhere, gateway
):
    ada.prompt(session, "Go")
    run = (runner if gateway == "the same" else Runner(elsewhere(runner.book))).start()
    child = spawn(run, ada)
    run.book.append(child, user("In time"), lease=run.lease)
    lose(site, ada, run)
    with refused("lease_lost"):
        run.book.append(child, user("Late"), lease=run.lease)
    assert [it.text for it in ada.transcript(child)] == ["In time"]


def test_nobody_else_writes_to_a_subagent_until_its_parents_run_has_ended(tenant, ada, run):
    child = spawn(run, ada)
    for other in (ada, tenant.client("rolf", "runner")):
        with refused("run_active"):
            other.append(child, user("Butting in"))
        with refused("lease_lost"):
            other.append(child, user("With a borrowed lease"), lease=run.lease)
    run.finish()
    ada.append(child, user("Afterwards"))


def test_a_subagents_run_ends_with_a_run_that_is_ended_over_its_runners_head(ada, run):
    child = spawn(run, ada)
    ada.clear_session(run.session)
    row = ada.get_session(child)
    assert (row.state, row.stop_reason) == ("cancelled", "cleared")
