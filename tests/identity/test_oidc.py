import asyncio
import json
import time
from dataclasses import replace

import jwt
import pytest

from minutebook.domain import limits
from minutebook.domain.errors import IdentityUnavailable, Misconfigured, Unauthenticated
from minutebook.gateways.oidc import Issuer, Oidc, Verified
from minutebook.host.settings import Settings
from tests.identity.issuer import DISCOVERY, LocalIssuer
from tests.infra.certificates import make_certificates


class Clock:
    now = 0.0

    def __call__(self):
        return self.now

    def run_past(self, limit):
        self.now += limit.value


@pytest.fixture
def issuer():
    with LocalIssuer() as running:
        yield running


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def oidc(issuer, clock):
    verifier = Oidc([Issuer(**issuer.settings())], clock=clock)
    yield verifier
    await verifier.close()


def trusting(issuer, **changes):
    return Oidc([Issuer(**issuer.settings(**changes))])


@pytest.mark.parametrize("algorithm", ["RS256", "PS256", "ES256", "EdDSA"])
async def test_a_signed_token_names_its_subject(algorithm):
    expiry = int(time.time()) + 60
    with LocalIssuer(algorithm) as issuer:
        issuer.published += [7, {"kty": "oct", "k": "AA"}, {"kty": "RSA", "n": 1, "e": []}]
        verified = await trusting(issuer).verify(issuer.token(exp=expiry))

    assert verified == Verified(issuer.url, "alice", "acme", "member", expiry)


@pytest.mark.parametrize(
    "claims",
    [
        *({name: None} for name in ("exp", "iss", "aud", "sub")),
        *({"exp": exp} for exp in (1, "99999999999", float("inf"), float("nan"), [])),
        *({"sub": sub} for sub in ("", "a" * 256, "a\0", "\ud800", 7)),
        {"aud": "another"},
        {"iss": []},
        {"nbf": 2**40},
        {"padding": "a" * 20_000},
    ],
)
async def test_a_token_with_a_bad_claim_is_refused(issuer, oidc, claims):
    with pytest.raises(Unauthenticated):
        await oidc.verify(issuer.token(**claims))


async def test_a_little_skew_is_forgiven(issuer, oidc):
    assert await oidc.verify(issuer.token(exp=time.time() - 5, nbf=time.time() + 5))


async def test_only_the_issuers_own_signature_counts(issuer, oidc):
    claims = jwt.decode(issuer.token(), options={"verify_signature": False})
    header = {"kid": issuer.key_id}
    for token in (
        *("", "a.b.c", "\ud800"),
        jwt.encode(claims, None, "none", header),
        jwt.encode(claims, "s" * 32, "HS256", header),
        LocalIssuer().token(headers=header, **claims),
    ):
        with pytest.raises(Unauthenticated):
            await oidc.verify(token)


async def test_no_other_server_is_ever_contacted(issuer, oidc, clock, monkeypatch):
    with LocalIssuer() as other:
        monkeypatch.setenv("http_proxy", other.url)
        for token in (other.token(), other.token(iss=issuer.url, headers={"jku": other.url})):
            with pytest.raises(Unauthenticated):
                await oidc.verify(token)
        for answer in (
            (302, {"location": other.url + DISCOVERY}, b""),
            (200, {}, {"issuer": issuer.url, "jwks_uri": f"{other.url}/keys"}),
        ):
            issuer.answers[DISCOVERY] = answer
            with pytest.raises(IdentityUnavailable):
                await trusting(issuer).verify(issuer.token())

    assert other.requests == []


async def test_claims_choose_the_tenant_and_the_first_listed_role(issuer):
    oidc = trusting(
        issuer,
        tenant=None,
        tenant_claim="org",
        role_claim="realm.groups",
        roles={"ops": "admin", "staff": "member"},
        default_role=None,
    )

    both = await oidc.verify(issuer.token(org="a", realm={"groups": ["staff", {}, "ops"]}))
    one = await oidc.verify(issuer.token(org="b", **{"realm.groups": "staff"}))

    assert [(v.tenant, v.role) for v in (both, one)] == [("a", "admin"), ("b", "member")]
    for org, groups in (("a", ["admin"]), ("a", "devops"), ("a b", "ops"), (None, "ops")):
        with pytest.raises(Unauthenticated):
            await oidc.verify(issuer.token(org=org, realm={"groups": groups}))


async def test_callers_share_one_fetch_which_none_can_cancel(issuer, oidc):
    first, *rest = [asyncio.create_task(oidc.verify(issuer.token())) for _ in range(20)]
    await asyncio.sleep(0)
    first.cancel()

    await asyncio.gather(*rest)

    assert issuer.requests == [DISCOVERY, "/keys"]


async def test_an_unknown_key_is_fetched_but_not_too_often(issuer, oidc, clock):
    await oidc.verify(issuer.token())
    issuer.rotate(keep_old=True)
    with pytest.raises(Unauthenticated):
        await oidc.verify(issuer.token())
    assert issuer.requests.count("/keys") == 1

    clock.run_past(limits.OIDC_REFETCH_SECONDS)

    assert await oidc.verify(issuer.token())


@pytest.mark.parametrize(("left", "error"), [(1, Unauthenticated), (0, IdentityUnavailable)])
async def test_a_removed_key_stops_working(issuer, oidc, clock, left, error):
    await oidc.verify(old := issuer.token())
    issuer.rotate()
    del issuer.published[left:]
    clock.run_past(limits.OIDC_KEYS_SECONDS)

    with pytest.raises(error):
        await oidc.verify(old)


async def test_cached_keys_ride_out_only_a_short_outage(issuer, oidc, clock, caplog):
    await oidc.verify(token := issuer.token())
    issuer.stop()

    clock.run_past(limits.OIDC_KEYS_SECONDS)
    assert await oidc.verify(token)
    clock.run_past(limits.OIDC_OUTAGE_SECONDS)
    with pytest.raises(IdentityUnavailable):
        await oidc.verify(token)
    issuer.start()
    clock.run_past(limits.OIDC_REFETCH_SECONDS)
    assert await oidc.verify(token)

    logged = str([vars(record) for record in caplog.records])
    assert caplog.messages.count("issuer unavailable") == 1
    assert token not in logged
    assert "alice" not in logged


async def test_an_issuer_that_hangs_is_given_up_on(issuer, oidc, monkeypatch):
    monkeypatch.setattr(limits, "OIDC_FETCH_SECONDS", replace(limits.OIDC_FETCH_SECONDS, value=0.1))
    issuer.answering.clear()

    with pytest.raises(IdentityUnavailable):
        await asyncio.wait_for(oidc.verify(issuer.token()), 5)


@pytest.mark.parametrize("path", [DISCOVERY, "/keys"])
@pytest.mark.parametrize(
    "body", [b"<html>", b"[]", b'{"keys": 1}', b"[" * 100_000, b" " * 300_000], ids=len
)
async def test_an_issuer_that_answers_nonsense_is_unavailable(issuer, oidc, path, body):
    issuer.answers[path] = (200, {}, body)

    with pytest.raises(IdentityUnavailable):
        await oidc.verify(issuer.token())


async def test_an_https_issuer_must_be_trusted(tmp_path):
    pems = make_certificates(tmp_path)
    with LocalIssuer(certificates=pems) as issuer:
        oidc = trusting(issuer, ca_file=pems.authority, jwks_url=f"{issuer.url}/keys")
        assert await oidc.verify(issuer.token())
        with pytest.raises(IdentityUnavailable):
            await trusting(issuer).verify(issuer.token())

    assert issuer.requests == ["/keys"]


def test_issuers_come_from_the_file_or_the_environment(home, monkeypatch):
    home.mkdir()
    (home / "minutebook.toml").write_text(
        '[[oidc]]\nissuer = "https://id.example"\naudience = "a"\ntenant = "t"\n'
        'default_role = "member"\nca_file = "ca.pem"\n'
    )
    assert Settings.load().oidc[0].ca_file == home / "ca.pem"

    monkeypatch.setenv("MINUTEBOOK_OIDC", json.dumps([LocalIssuer().settings()]))
    assert [each.tenant for each in Settings.load().oidc] == ["acme"]

    for bad in ("[{", json.dumps([LocalIssuer().settings()] * 2)):
        monkeypatch.setenv("MINUTEBOOK_OIDC", bad)
        with pytest.raises(Misconfigured, match="oidc"):
            Settings.load()


@pytest.mark.parametrize(
    "changes",
    [
        {"issuer": "http://id.example"},
        {"jwks_url": "http://127.0.0.1@id.example/keys"},
        {"tenant_claim": "org"},
        {"tenant": "a b"},
        {"default_role": None},
        {"role_claim": "groups", "roles": {"ops": "root"}},
    ],
)
def test_an_unsafe_or_useless_issuer_is_refused(changes):
    with pytest.raises(Misconfigured, match="oidc"):
        Settings.load(oidc=[LocalIssuer().settings(**changes)])
