"""How a collector gets its token, keeps it and loses it, and when any token was last used."""

import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from urllib.request import Request, urlopen

import pytest

from minutebook import Client
from tests.access.conftest import Tenant, audit_trail
from tests.api.calls import outcome, refused
from tests.erasure.conftest import in_home
from tests.identity.issuer import LocalIssuer
from tests.processes import wait_until


def is_locked_out(book):
    return wait_until(lambda: outcome(book.identity) == "unauthenticated")


@pytest.mark.parametrize("role", ["member", "runner", "admin"])
def test_enrolling_gives_a_collector_of_the_same_person_and_nothing_more(tenant, role):
    ada = tenant.client("ada", role)

    laptop = tenant.holding(issued := ada.enrol_collector("laptop"))

    assert (laptop.identity().role, laptop.id, issued.token.host) == ("collector", ada.id, "laptop")
    for gain in (lambda: laptop.enrol_collector("other"), lambda: laptop.create_token("ada")):
        with refused("permission_denied"):
            gain()


@pytest.mark.parametrize("role", ["auditor", "analyst"])
def test_a_role_that_cannot_write_cannot_enrol(tenant, role):
    with refused("permission_denied"):
        tenant.client("ada", role).enrol_collector("laptop")


@pytest.mark.parametrize("role", ["member", "collector"])
def test_an_oidc_role_enrols_a_collector(servers, monkeypatch, role):
    with LocalIssuer() as issuer:
        monkeypatch.setenv("MINUTEBOOK_OIDC", json.dumps([issuer.settings(default_role=role)]))
        with Client(servers().grpc, issuer.token()) as person:
            me, issued = person.identity(), person.enrol_collector("laptop")

    assert (me.role, issued.token.role, issued.token.principal) == (role, "collector", me.principal)


def test_heartbeats_keep_a_collectors_token_alive_unless_an_admin_chose_its_expiry(store, servers):
    server = servers(home=in_home(), limits={"TOKEN_DAYS": 4 / 86_400, "CREDENTIAL_SECONDS": 0})
    with server.client(latest=True) as admin, ExitStack() as exits:
        tenant = Tenant(server.grpc, admin, exits)
        tenant.name, ends = "default", datetime.now(UTC) + timedelta(seconds=3)
        member, contractor = tenant.client("ada"), tenant.client("bo", expires_at=ends)
        renewed = [tenant.client("ada", "collector"), tenant.holding(member.enrol_collector("a"))]
        fixed = [
            tenant.client("ada", "collector", expires_at=ends),
            tenant.holding(contractor.enrol_collector("b")),
        ]
        silent = tenant.client("ada", "collector")

        while datetime.now(UTC) < silent.issued.token.expires_at:
            for book in (member, *renewed, *fixed):
                outcome(book.heartbeat, "laptop")
            time.sleep(0.2)

        assert all(it.heartbeat("laptop").expires_at > datetime.now(UTC) for it in renewed)
        assert {outcome(it.heartbeat, "x") for it in (*fixed, silent, member)} == {
            "unauthenticated"
        }
        renewals = audit_trail(admin, types=["token.renewed"])
        assert {it.stream_id for it in renewals} == {it.issued.token.id for it in renewed}
        admin.revoke_token(renewed[0].issued.token.id)
        assert is_locked_out(renewed[0])
        assert audit_trail(admin, types=["token.revoked"])


@pytest.mark.parametrize("how", ["its own token", "the token that enrolled it", "its person"])
def test_an_admin_ends_a_collector_through(how, tenant):
    ada, admin = tenant.client("ada"), tenant.client("root", "admin")
    laptop = tenant.holding(ada.enrol_collector("laptop"))
    bobs = tenant.holding(tenant.client("bob").enrol_collector("laptop"))

    if how == "its person":
        admin.erase_person(ada.id)
    else:
        admin.revoke_token((laptop if how == "its own token" else ada).issued.token.id)

    if how != "its own token":  # A gateway may still accept Ada's token for a second.
        assert outcome(ada.enrol_collector, "too late") == "unauthenticated"
    assert is_locked_out(laptop)
    assert [it.id for it in admin.tokens() if it.role == "collector"] == [bobs.issued.token.id]


def test_every_gateway_shows_when_a_token_was_last_used(store, servers):
    server, began = servers(home=in_home()), datetime.now(UTC)
    with server.client() as admin:
        by_grpc, by_http, _unused = (
            admin.create_token(name) for name in ("grpc", "http", "unused")
        )
        with Client(server.grpc, by_grpc.secret) as book:
            book.identity()
        headers = {"authorization": f"Bearer {by_http.secret}"}
        urlopen(Request(f"http://{server.http}/v1/identity", headers=headers)).close()
        first = {it.principal.subject: it.last_used_at for it in admin.tokens()}
    server.stop()

    with Client() as elsewhere:
        assert {it.principal.subject: it.last_used_at for it in elsewhere.tokens()} == first
    assert first["unused"] is None
    assert began <= first["grpc"] <= first["http"] <= datetime.now(UTC)


def test_a_tokens_use_is_written_once_a_minute_and_is_no_event(servers):
    with (server := servers(limits={"CREDENTIAL_SECONDS": 0})).client() as admin:
        with Client(server.grpc, admin.create_token("ada").secret) as ada:
            ada.identity()
            before, position = list(admin.tokens()), admin.server_info().position
            for _ in range(5):
                ada.identity()

        assert (list(admin.tokens()), admin.server_info().position) == (before, position)


def test_a_token_from_an_oidc_sign_in_lives_only_while_the_issuer_vouches(servers, monkeypatch):
    with LocalIssuer() as issuer, ExitStack() as exits:
        monkeypatch.setenv("MINUTEBOOK_OIDC", json.dumps([issuer.settings()]))
        server = servers(limits={"OIDC_COLLECTOR_DAYS": 3 / 86_400, "CREDENTIAL_SECONDS": 0})

        def client(token):
            return exits.enter_context(Client(server.grpc, token))

        alice, bob = client(issuer.token()), client(issuer.token(sub="bob"))
        staying, leaving = alice.enrol_collector("a"), bob.enrol_collector("b")
        laptops = [client(it.secret) for it in (staying, leaving)]
        assert outcome(alice.renew_collector, leaving.token.id) == "token_not_found"
        assert outcome(laptops[1].renew_collector, leaving.token.id) == "permission_denied"

        while datetime.now(UTC) < leaving.token.expires_at:
            outcome(laptops[1].heartbeat, "b")
            if token_id := laptops[0].heartbeat("a").token_to_renew:
                alice.renew_collector(token_id)
            time.sleep(0.2)

        assert laptops[0].heartbeat("a").expires_at > staying.token.expires_at
        assert outcome(laptops[1].heartbeat, "b") == "unauthenticated"
