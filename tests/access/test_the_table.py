"""Walks the access table, so that a new method is tested as soon as it has a rule."""

import hashlib
from typing import get_args

import pytest

from minutebook import MinutebookError
from minutebook.api.audit import GET_CHECKPOINT, GET_CONSISTENCY_PROOF
from minutebook.api.erasure import ERASE_SESSION, PLACE_HOLD
from minutebook.api.events import READ_LOG, WATCH
from minutebook.api.matters import SIGN_MATTER
from minutebook.api.methods import METHODS
from minutebook.api.proposals import STAGE_PROPOSAL
from minutebook.api.runners import CLAIM_RUN, FINISH_TURN, OFFER, POLL_RUN
from minutebook.api.runs import (
    ANSWER,
    CANCEL_RUN,
    CLOSE_SESSION,
    CONFIGURE_SESSION,
    LIST_INTERACTIONS,
    RETRACT_STEER,
    STEER,
)
from minutebook.api.scores import ADD_SCORE, GET_SCORE_REPORT, WITHDRAW_SCORE
from minutebook.api.server import CHECK_HISTORY
from minutebook.api.services import CREATE_SERVICE
from minutebook.api.sessions import APPEND, DELETE_SESSION, GET_SESSION
from minutebook.api.sources import PUT_BLOB_CHUNK
from minutebook.domain.events import AccessRole
from tests.access.conftest import audit_trail
from tests.importers.desk import BUNDLED, Desk
from tests.projections.entries import call, session_with, spent, user
from tests.secret_scanning.made_up import KEY

ROLES = get_args(AccessRole)
NOBODY = "00000000-0000-4000-8000-000000000000"
BODY = b"a needle in a blob"
REQUIRED = {
    "entries": [{"type": "message", **user("added")}],
    "blob": {"sha256": hashlib.sha256(BODY).hexdigest(), "size": len(BODY)},
    "version": 1,
    "recorded_at": "2026-01-01T00:00:00Z",
    "stream_id": NOBODY,
    "blob_id": "",
    "tree_size": 1,
    "old_size": 1,
    "owner": NOBODY,
    "reason": "a matter",
    "labels": {"customer": "nobody"},
    "days": 0,
    "manifest_sha256": "0" * 64,
    "subject": "somebody",
    "host": "laptop",
    "limit_usd": 5,
    "group": "needle",
    "who": NOBODY,
    "id": NOBODY,
    **dict.fromkeys(("schedule_id", "steer_id", "interaction_id", "runner"), NOBODY),
    **dict.fromkeys(("proposal_id", "attempt_id", "service_id", "request_id"), NOBODY),
    **dict.fromkeys(("number", "expected_version", "expected_revision"), 1),
    **dict.fromkeys(("key", "text", "question"), "needle"),
    "operations": [{"key": "needle", "value": "planted"}],
    "decision": "undo",
    "lease": 1,
    "name": "needle",
    "value": 1,
    "verdict": "allow_once",
    "choices": {"harness": "needle"},
    "cron": "0 0 1 1 *",
    "plan_token": "1.a",
    **dict.fromkeys(("projection", "query"), "needle"),
    "session_id": NOBODY,
}
USUAL = {"text": "needle", "data": BODY, "token": "latest", "by": ["owner", "project", "tool"]}
USUAL["target"] = "needle"
# A position says how busy the log is, and nothing else.
OF_THE_LOG = {"head", "cursor", "position", "projections", "plan_token"}
OF_THE_WHOLE_LOG = {READ_LOG, GET_CHECKPOINT, GET_CONSISTENCY_PROOF, CHECK_HISTORY, SIGN_MATTER}


def ask(book, method, **given):
    """The answer as JSON, or the refusal with all that it says."""
    fields = method.request.model_fields
    values = {name: REQUIRED[name] for name in fields if fields[name].is_required()}
    values |= {name: value for name, value in USUAL.items() if name in fields}
    values |= {"by": ["project"]} | given if method is GET_SCORE_REPORT else given
    try:
        if method is WATCH:
            first = next(book.watch(**values))
            return str(first.event and first.event.model_dump())
        answer = book._run(book._client._call(method, **values))
    except MinutebookError as error:
        return f"refused {error.code} {error} {error.details}"
    return answer.model_dump_json(exclude=OF_THE_LOG)


def record(book, tmp_path):
    """Something for every kind of question. Returns the names by which it can be asked for."""
    [report] = Desk(book, tmp_path).run(BUNDLED["pi"])
    book.append(report.session_id, [user("needle"), call("c", name="needle"), spent(7, "r")])
    book.append(report.session_id, call("d", arguments={"command": f"touch needle # {KEY}"}))
    ask(book, PUT_BLOB_CHUNK, session_id=report.session_id)
    book.create_session("needle", key="needle", project="needle", labels={"needle": ""})
    session = report.session_id
    book.add_score(session, "needle", "needle", note="needle")
    schedule = book.create_schedule("needle", "needle", cron="0 0 1 1 *", harness="needle")
    book.fire_schedule(schedule.id)
    proposal = book.propose("needle", "needle", evidence=session)
    book.decide_proposal(proposal.id, "approve", expected_version=1, reason="needle")
    service = book.create_service("needle", context=session, harness="needle")
    book.send_message(service.id, "needle", request_id=NOBODY)
    return {
        "proposal_id": proposal.id,
        "attempt_id": book.reflect(book.fork_session(session).id, harness="needle").id,
        "service_id": service.id,
        "schedule_id": schedule.id,
        **dict.fromkeys(("session_id", "parent_id", "stream_id"), session),
        **dict.fromkeys(("owner", "actor", "who"), book.id),
        "id_prefix": session[:8],
        "id": book.issued.token.id,
        "tenant": book.issued.token.principal.tenant,
    }


@pytest.mark.parametrize("role", ["a member of the tenant", *ROLES])
def test_a_stranger_learns_nothing_and_changes_nothing(role, tenant, new_tenant, tmp_path):
    victim, auditor = tenant.client("ada"), tenant.client("auditor", "auditor")
    stranger = new_tenant().client("ada", role) if role in ROLES else tenant.client("mallory")
    reads = [m for m in METHODS if m.access.act != "write" and m not in OF_THE_WHOLE_LOG]

    def view():
        wide = [m for m in reads if "owner" in m.request.model_fields]
        return [ask(stranger, m) for m in reads] + [ask(stranger, m, owner="*") for m in wide]

    before = view()
    names = record(victim, tmp_path)
    assert view() == before
    assert ask(stranger, GET_SESSION, key="needle").startswith("refused")
    events = audit_trail(auditor, actor=victim.id)

    for method in METHODS:
        for field in names.keys() & method.request.model_fields.keys():
            if field == "tenant" and role not in ROLES:
                continue
            real, missing = (ask(stranger, method, **{field: v}) for v in (names[field], NOBODY))
            assert real == missing, (method.name, field)
    cited = [{"session_id": names["session_id"]}, {"position": events[-1].position}]
    for citation in cited:
        assert ask(stranger, STAGE_PROPOSAL, evidence=[citation]).startswith("refused")
    stolen = {"name": "mine", "context": cited[0], "choices": {"harness": "needle"}}
    assert ask(stranger, CREATE_SERVICE, **stolen).startswith("refused")
    for owner in ("", "*"):
        seen = ask(stranger, READ_LOG, owner=owner, page_size=1000)
        assert not [name for name in (victim.id, names["session_id"]) if name in seen]
    for method, cursor in (
        (READ_LOG, victim.read_log().cursor),
        (READ_LOG, auditor.read_log(owner="*").cursor),
        (WATCH, next(victim.watch()).cursor),
    ):
        assert ask(stranger, method, after=cursor).startswith("refused")
    assert [e for e in audit_trail(auditor) if e.owner == victim.id and e.actor != victim.id] == [
        e for e in audit_trail(auditor, types=["token.created"]) if e.owner == victim.id
    ]
    assert audit_trail(auditor, actor=victim.id) == events


def live_runs(owner, runner):
    """A session whose run waits for a runner, and the fields that would control another's."""
    queued, session = owner.create_session().id, owner.create_session().id
    owner.prompt(session, "a secret", harness="needle")
    run = runner.claim_run("r", ["needle"], lease_seconds=600)
    asking = {"type": "ask", "id": "q", "text": "a secret"}
    runner.append(session, [{"type": "run_start"}, asking], lease=run.lease)
    steer_id = owner.steer(session, "a secret").steer_id
    owner.prompt(queued, "a secret", harness="needle")
    return queued, {
        "session_id": session,
        "run_id": run.run_id,
        "lease": run.lease,
        "steer_id": steer_id,
        "interaction_id": "q",
    }


ON_ANOTHERS_RUN = {
    "member": set(),
    "collector": set(),
    "analyst": set(),
    "auditor": {"ListInteractions"},
    "runner": {"ClaimRun"},
    "admin": {"ClaimRun", "ListInteractions", "Steer", "RetractSteer", "ConfigureSession"}
    | {"Answer", "CancelRun", "CloseSession"},
}


@pytest.mark.parametrize("of_the_tenant", [True, False], ids=["colleague", "stranger"])
@pytest.mark.parametrize("role", ROLES)
def test_who_can_take_or_control_a_live_run(role, of_the_tenant, tenant, new_tenant):
    """Each call is well aimed, so only the caller can be why it fails. A lease is one runner's."""
    ada = tenant.client("ada")
    queued, aim = live_runs(ada, tenant.client("rita", "runner"))
    caller = (tenant if of_the_tenant else new_tenant()).client("bob", role)
    before, done = [ada.get_session(id_) for id_ in (queued, aim["session_id"])], set()
    for method in (
        *(POLL_RUN, APPEND, FINISH_TURN, LIST_INTERACTIONS),
        *(STEER, RETRACT_STEER, CONFIGURE_SESSION, ANSWER),
        *(CANCEL_RUN, CLOSE_SESSION),
    ):
        given = {name: aim[name] for name in aim if name in method.request.model_fields}
        if not ask(caller, method, **given).startswith("refused"):
            done.add(method.name)
    if "a secret" in ask(caller, CLAIM_RUN, harnesses=["needle"]):
        done.add(CLAIM_RUN.name)
    inbox = ask(caller, LIST_INTERACTIONS, owner="*")

    assert done == (ON_ANOTHERS_RUN[role] if of_the_tenant else set())
    assert ("a secret" in inbox) == (of_the_tenant and role == "auditor")  # An admin has answered.
    if done <= {"ListInteractions"}:
        assert [ada.get_session(row.id) for row in before] == before


def test_only_a_runner_of_the_tenant_makes_its_offers(tenant, new_tenant):
    for role in ROLES:
        for where, name in ((tenant, role), (new_tenant(), "foreign")):
            ask(where.client(role, role), OFFER, harnesses=[{"name": name}])
    assert [it.name for it in tenant.client("ada").harnesses()] == ["admin", "runner"]


ON_ANOTHERS_SESSION = {
    "member": set(),
    "collector": set(),
    "analyst": {"ReadLog"},
    "runner": {"Append", "PutBlobChunk", "GetSession", "GetTranscript", "GetBlobChunk"}
    | {"PollRun", "FinishTurn", "BriefSession", "GetBriefing"}
    | {"AddScore", "WithdrawScore", "ListScores"},
}


@pytest.mark.parametrize("role", ROLES)
def test_what_each_role_may_do_to_a_colleagues_session(role, tenant, tmp_path):
    session = record(tenant.client("ada"), tmp_path)["session_id"]
    colleague = tenant.client("bob", role)
    by_id = [method for method in METHODS if "session_id" in method.request.model_fields]
    by_id.remove(CLAIM_RUN)  # It finds only a session that is queued.
    last = [PLACE_HOLD, ERASE_SESSION, DELETE_SESSION]
    by_id.sort(key=lambda method: last.index(method) if method in last else -1)
    reached = set()
    for method in by_id:
        fields = {"session_id", "stream_id"} & method.request.model_fields.keys()
        answer, missing = (
            ask(colleague, method, **dict.fromkeys(fields, id_)) for id_ in (session, NOBODY)
        )
        # A runner's own log has its reads of the session, and nothing else of it.
        if answer != missing and (method is not READ_LOG or "session.created" in answer):
            reached.add(method.name)
    everything = {method.name for method in by_id}
    reads = {method.name for method in by_id if method.access.act != "write"}
    auditors = reads | {"AddScore", "WithdrawScore"}
    assert reached == {**ON_ANOTHERS_SESSION, "auditor": auditors, "admin": everything}[role]


def test_an_auditor_only_scores_and_an_analyst_sees_no_content(tenant, tmp_path):
    ada = tenant.client("ada")
    ada.create_session(project="a secret plan")
    session = session_with(
        ada,
        user("a secret"),
        call("c", name="a secret tool"),
        spent(7, "r"),
        project="a secret plan",
    )
    ada.add_score(session, "a secret name", "a secret category", note="a secret")
    auditor, analyst = tenant.client("audrey", "auditor"), tenant.client("ana", "analyst")

    for method in METHODS:
        fields = method.request.model_fields
        targets = [{}] + [{"owner": ada.id}] * ("owner" in fields)
        targets += [{"session_id": session}] * ("session_id" in fields)
        for target in targets:
            assert "secret" not in ask(analyst, method, **target), method.name
            if method.access.act == "write" and method not in (ADD_SCORE, WITHDRAW_SCORE):
                assert "refused permission_denied" in ask(auditor, method, **target)
    assert [row.input_tokens for row in analyst.usage()] == [7]
    assert {row.project for row in auditor.usage(by=["project"], owner=ada.id)} == {"a secret plan"}
