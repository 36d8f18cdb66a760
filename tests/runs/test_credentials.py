"""What the credential of a run's agent may do, on a gateway that did not issue it."""

import pytest

from minutebook import Client
from minutebook.api.methods import METHODS
from minutebook.domain.runs.credentials import credential
from tests.access.test_the_table import ask
from tests.api.calls import outcome, refused, user
from tests.processes import wait_until
from tests.runs.playing import ECHO, lose

OF_A_SESSION = {"GetSession", "GetTranscript", "GetBlobChunk", "ListEvents", "Search"}
OF_A_SESSION |= {"ListScores"}
SESSIONS = OF_A_SESSION | {"ListSessions", "GetIdentity"}
MEMORY = SESSIONS | {"GetMemory", "ListMemory", "ListRevisions", "GetProposal", "ListProposals"}
SCHEDULES = MEMORY | {"GetSchedule", "ListSchedules", "ListFires", "PreviewSchedule"}
YEARLY = {"cron": "0 0 1 1 *", "harness": "echo"}


@pytest.fixture
def agent(site, exits):
    def connect(run, grant=None):
        token = credential(run.assignment.credential_key, run.session, grant or run.session)
        return exits.enter_context(Client(site.second.grpc, token, latest=True))

    return connect


def allowed(book, session):
    def may(method):
        given = {"session_id": session} if "session_id" in method.request.model_fields else {}
        return "permission_denied" not in ask(book, method, **given)

    return {method.name for method in METHODS if may(method)}


def test_by_default_it_only_reads_its_own_session(ada, run, agent):
    book = agent(run)
    assert [it.text for it in book.transcript(run.session)] == ["Tidy up"]
    assert allowed(book, run.session) == OF_A_SESSION
    assert allowed(book, ada.create_session().id) == set()


@pytest.mark.parametrize(
    ("grant", "reads"), [("sessions", SESSIONS), ("memory", MEMORY), ("schedules", SCHEDULES)]
)
def test_in_plan_mode_every_grant_only_reads(ada, run, agent, grant, reads):
    ada.configure_session(run.session, mode="plan")
    assert allowed(agent(run, grant), run.session) == reads


def test_a_change_of_mode_holds_from_the_next_call(ada, run, agent):
    book = agent(run, "memory")
    assert allowed(book, run.session) == MEMORY | {"StageProposal", "AddScore", "WithdrawScore"}
    assert book.propose("day", "Friday", evidence=run.session).owner == ada.id
    ada.configure_session(run.session, mode="plan")
    with refused("permission_denied"):
        book.propose("day", "Monday", evidence=run.session)


def test_its_scores_are_model_labelled_and_leave_its_owners_alone(ada, run, agent):
    book = agent(run, "memory")
    ada.add_score(run.session, "quality", 1)
    with refused("score_not_found"):
        book.withdraw_score(run.session, "quality")
    book.add_score(run.session, "quality", 5, model_labelled=False)

    scores = [(it.value, it.author, it.model_labelled) for it in ada.scores(run.session)]
    assert scores == [(1, ada.id, False), (5, ada.id, True)]
    added = ada.events(run.session, types=["session.score_added"])
    assert [it.facts.get("given_in") for it in added] == [None, run.session]
    run.finish()
    assert ada.get_session(run.session).state == "completed"


def test_an_admins_agent_reaches_nobody_elses_session(tenant, ada, runner, agent):
    admin, hers = tenant.client("root", "admin"), ada.create_session().id
    admin.prompt(admin.create_session().id, "Go")
    run = runner.start()
    for grant in ("schedules", hers):
        with refused("session_not_found"):
            agent(run, grant).get_session(hers)
    with refused("permission_denied"):
        agent(run, "schedules").list_sessions(owner="*")


@pytest.mark.parametrize("end", ["finished", "lost"])
def test_it_dies_with_its_run_and_the_next_run_does_not_revive_it(
    site, ada, runner, run, agent, end
):
    book = agent(run)
    book.get_session(run.session)
    run.finish() if end == "finished" else lose(site, ada, run)
    with refused("unauthenticated"):
        book.get_session(run.session)
    ada.prompt(run.session, "Again")
    agent(runner.start()).get_session(run.session)
    with refused("unauthenticated"):
        book.get_session(run.session)


def test_in_an_investigation_it_reads_only_the_target(site, ada, session, runner):
    ada.debug(session, "Why?")
    run = runner.claim()
    with Client(site.second.grpc, run.assignment.credential) as book:
        assert allowed(book, session) == OF_A_SESSION
        assert allowed(book, run.session) == allowed(book, ada.create_session().id) == set()
        run.finish()
        wait_until(lambda: outcome(book.get_session, session) == "unauthenticated")


def test_its_holder_cannot_widen_it(site, run):
    token = credential(run.assignment.credential_key, run.session, "sessions")
    for changed in (token.replace("_sessions_", "_schedules_"), token[:-1] + "g"):
        with Client(site.first.grpc, changed) as book, refused("unauthenticated"):
            book.get_session(run.session)


def test_it_shapes_only_schedules_that_stay_in_plan_mode(ada, run, agent):
    book = agent(run, "schedules")
    own = book.create_schedule("own", "Look", **YEARLY)
    own = book.update_schedule(own.id, prompt="Look again", expected_version=own.version)
    bold = ada.create_schedule("bold", "Act", mode="accept_edits", **YEARLY)
    ada.append(origin := ada.create_session().id, user("Hello"))
    linked = ada.create_schedule("linked", "Look", origin_session_id=origin, **YEARLY)
    paused = book.pause_schedule(bold.id)
    for attempt in (
        lambda: book.create_schedule("a", "Act", mode="default", **YEARLY),
        lambda: book.create_schedule("b", "Look", origin_session_id=origin, **YEARLY),
        lambda: book.create_schedule("c", "Look", limits={"turns": 9999}, **YEARLY),
        lambda: book.update_schedule(own.id, mode="default", expected_version=own.version),
        lambda: book.update_schedule(own.id, prompt="With no version to hold it to"),
        lambda: book.update_schedule(linked.id, prompt="Other", expected_version=linked.version),
        lambda: book.update_schedule(bold.id, prompt="Other", expected_version=paused.version),
        lambda: book.resume_schedule(bold.id, expected_version=paused.version),
        lambda: book.delete_schedule(bold.id, expected_version=paused.version),
        lambda: book.fire_schedule(own.id),
    ):
        with refused("permission_denied"):
            attempt()
    book.delete_schedule(own.id, expected_version=own.version)
    for it in (bold, linked):
        ada.delete_schedule(it.id)


def test_a_runner_is_told_which_of_its_tenants_sessions_are_erased(site, ada, runner):
    kept, erased = ada.create_session().id, ada.create_session().id
    foreign = site.operator.create_session().id
    ada.erase_session(erased)
    site.operator.erase_session(foreign)
    stored = [kept, erased, foreign, "unknown"]
    assert runner.book.offer(runner.name, [ECHO], stored_session_ids=stored) == [erased]
