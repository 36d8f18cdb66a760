"""Who sees whose name, and who can look a person up by it."""

import pytest

from minutebook.api.methods import METHODS
from minutebook.api.names import NameOf
from minutebook.domain.values import models_in
from tests.access.conftest import audit_trail
from tests.access.test_the_table import ask, record
from tests.api.calls import refused
from tests.projections.entries import session_with, spent

ADA = "ada.lovelace@example.com"
READS = [it for it in METHODS if it.access.act != "write"]


def everything_read(book, about):
    """The answers to every read, of the whole tenant and of each thing that `record` made."""
    for method in READS:
        fields = method.request.model_fields
        aims = [{}, *({name: about[name]} for name in about.keys() & fields.keys())]
        for aim in aims + [{"owner": "*"}] * ("owner" in fields):
            yield method, ask(book, method, **aim)


def test_every_id_of_a_person_in_a_reply_has_a_name_beside_it():
    rows = {method.response for method in METHODS}
    for _ in range(6):
        rows |= {
            k for it in rows for f in it.model_fields.values() for k in models_in(f.annotation)
        }
    for row in rows:
        marks = [it for field in row.model_fields.values() for it in field.metadata]
        named = {it.field for it in marks if isinstance(it, NameOf)}
        assert {"owner", "actor", "proposer"} & row.model_fields.keys() <= named, row


def test_an_auditor_gets_names_and_an_analyst_gets_none(tenant, tmp_path):
    ada, auditor = tenant.client(ADA), tenant.client("audrey", "auditor")
    analyst = tenant.client("ana", "analyst")
    about = record(ada, tmp_path)
    tenant.client("root", "admin").add_to_group("payments", ADA)
    auditor.search_page(ADA, owner=ADA)

    for method, answer in everything_read(auditor, about):
        named = f'"owner":"{ada.id}","owner_name":"{ADA}"'
        assert answer.count(f'"owner":"{ada.id}","owner_name"') == answer.count(named), method.name
    for method, answer in everything_read(analyst, about):
        assert "lovelace" not in answer, method.name
        assert "127.0.0.1" not in answer, method.name
    assert {row.owner_name for row in auditor.sessions(owner="*")} == {ADA}
    assert next(auditor.watch(owner=ADA)).event.actor_name == ADA


def test_an_analyst_sees_groups_and_one_pseudonym_for_each_person(tenant):
    ada, analyst = tenant.client(ADA), tenant.client("ana", "analyst")
    session_with(ada, spent(7, "r"))
    tenant.client("root", "admin").add_to_group("payments", ADA)

    [row], [member] = analyst.usage(by=["owner"]), analyst.memberships()

    assert (member.group, member.owner_name) == ("payments", row.owner_name)
    assert row.owner_name == f"person-{ada.id[:8]}"
    assert [it.input_tokens for it in analyst.usage(owner=row.owner_name)] == [7]


@pytest.mark.parametrize("role", ["analyst", "member", "runner", "collector"])
def test_trying_a_name_does_not_tell_whether_anyone_has_it(tenant, role):
    session_with(tenant.client(ADA), spent(7, "r"))
    guesser = tenant.client("mallory", role)
    for method in METHODS:
        for field in {"owner", "actor", "who"} & method.request.model_fields.keys():
            real, missing = (ask(guesser, method, **{field: it}) for it in (ADA, "x@example.com"))
            assert real == missing, (method.name, field)


def test_a_member_sees_only_their_own_name(tenant):
    ada, admin = tenant.client(ADA), tenant.client("root", "admin")
    session = ada.create_session().id
    admin.update_session(session, title="Renamed")

    assert [(e.owner_name, e.actor_name) for e in ada.events(session)] == [(ADA, ADA), (ADA, None)]
    assert [e.actor_name for e in admin.events(session)] == [ADA, "root"]
    assert [row.id for row in ada.sessions(owner=ADA.upper())] == [session]


def test_a_name_that_two_people_have_is_refused(tenant):
    admin = tenant.client("root", "admin")
    first, second = tenant.client("Sam"), tenant.client("sam")

    assert [admin.find_person(it).id for it in ("Sam", "sam")] == [first.id, second.id]
    with refused("ambiguous_id"):
        admin.erase_person("SAM")
    with refused("owner_not_found"):
        admin.erase_person(first.id[:8])


def test_an_erased_persons_name_is_in_no_answer(tenant, tmp_path):
    ada, admin = tenant.client(ADA), tenant.client("root", "admin")
    about = record(ada, tmp_path)
    admin.add_to_group("payments", ADA)
    admin.search_page(f"mail to {ADA.upper()}", owner="*")
    assert "LOVELACE" in str(audit_trail(admin))

    assert admin.erase_person(ADA).owner_name is None

    for method, answer in everything_read(admin, about):
        assert "lovelace" not in answer.lower(), method.name
    assert "lovelace" not in str(audit_trail(admin)).lower()
    assert list(admin.memberships()) == []
    assert [(it.owner, it.owner_name) for it in admin.memberships(history=True)] == [(ada.id, None)]
