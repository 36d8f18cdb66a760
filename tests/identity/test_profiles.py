"""Names, groups and addresses that come from an issuer and from a proxy."""

import json
import time
from urllib.request import Request, urlopen

import pytest

from minutebook import Client
from minutebook.gateways.auth.oidc_claims import profile
from minutebook.gateways.auth.oidc_issuer import Issuer
from tests.access.conftest import audit_trail
from tests.identity.issuer import LocalIssuer

ISSUER = Issuer(
    issuer="https://id.example",
    audience="a",
    tenant="acme",
    default_role="member",
    groups_claim="groups",
    groups="team-*",
)


@pytest.mark.parametrize(
    ("claims", "groups"),
    [
        ({"groups": ["team-a", "everyone", 7, "team-\n", "team-" + "x" * 300]}, {"team-a"}),
        ({"groups": "team-a"}, {"team-a"}),
        ({}, set()),
        ({"_claim_names": {"groups": "src1"}}, None),
    ],
)
def test_the_groups_of_a_token(claims, groups):
    assert profile(ISSUER, claims).groups == groups


def test_a_name_is_one_printable_line_and_an_unverified_address_is_left_out():
    claims = {"name": " Ada\n\x1bLovelace\ud800", "email": "a@example.com", "email_verified": False}
    assert profile(ISSUER, claims)[:2] == ("Ada Lovelace", None)
    assert profile(ISSUER, {"name": [], "preferred_username": "ada"}).name == "ada"


def test_a_person_from_their_first_token_to_their_erasure(cluster_of, database_url):
    with LocalIssuer() as issuer:
        oidc = json.dumps([issuer.settings(groups_claim="groups")])
        cluster = cluster_of(database_url=database_url)
        gateway = cluster.start("gateway,projector", oidc=oidc, trusted_proxies="127.0.0.0/8")
        secret = cluster.client(gateway).create_token("root", "admin", tenant="acme").secret

        def sign_in(seconds_ago, *groups):
            about = {"name": "Ada Lovelace", "email": "ada@example.com", "groups": groups}
            token = issuer.token(sub="00u1", iat=int(time.time()) - seconds_ago, **about)
            with Client(gateway.grpc, token) as ada:
                ada.create_session()
            return [it.group for it in admin.memberships()]

        with Client(gateway.grpc, secret, latest=True) as admin:
            assert sign_in(100, "search") == ["search"]
            admin.add_to_group("on call", "ada lovelace")
            assert sign_in(50, "payments") == ["on call", "payments"]
            assert sign_in(75, "search") == ["on call", "payments"]
            [left] = admin.memberships("search", history=True)
            assert left.since < left.until
            rows = admin.sessions(owner="Ada@Example.com")
            assert [it.owner_name for it in rows] == ["Ada Lovelace"] * 3

            headers = {"Authorization": f"Bearer {secret}", "X-Forwarded-For": "192.0.2.7"}
            urlopen(Request(f"http://{gateway.http}/v1/holds", headers=headers)).close()
            reads = audit_trail(admin, types=["access.*"])
            [read] = [it for it in reads if it.facts["method"] == "ListHolds"]
            assert read.access.source_address == "192.0.2.7"

            admin.erase_person("ada@example.com")
            assert "Lovelace" not in str([*admin.principals(), *audit_trail(admin)])
