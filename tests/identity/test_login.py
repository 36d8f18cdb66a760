"""`minutebook login`: the device flow, a pasted token, and what becomes of the saved sign-in."""

import codecs
import io
import json
import os
import pty
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from minutebook import Client
from minutebook.client import signing_in
from minutebook.connections import device_flow, sign_in
from minutebook.connections.settings import ClientSettings
from minutebook.domain import errors
from tests.identity.issuer import LocalIssuer
from tests.processes import COMMAND, Server


@pytest.fixture(scope="module")
def shared_issuer():
    with LocalIssuer() as issuer:
        yield issuer


@pytest.fixture
def issuer(shared_issuer, monkeypatch):
    """It confirms a code at the first poll. `pauses` lists the waits before the polls."""

    async def sleep(seconds):
        shared_issuer.pauses.append(seconds)

    monkeypatch.setattr(device_flow, "sleep", sleep)
    shared_issuer.pauses, shared_issuer.answers = [], {}
    shared_issuer.requests.clear()
    shared_issuer.device_refusals.clear()
    return shared_issuer


@pytest.fixture(scope="module")
def company(tmp_path_factory, shared_issuer):
    oidc = [shared_issuer.settings(client_id="console", client_secret="s", device_client_id="cli")]
    folder = tmp_path_factory.mktemp("company")
    env = {"HOME": str(folder), "MINUTEBOOK_OIDC": json.dumps(oidc)}
    server = Server(folder / "home", env=env).start()
    yield server
    server.stop()


@pytest.fixture
def paste(cli, monkeypatch):
    def paste(data, *arguments, **options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return cli("login", *arguments, **options)

    return paste


def token_of(server, subject):
    with server.client() as operator:
        return operator.create_token(subject).secret.encode()


def change_grant(home, **fields):
    saved = sign_in.read(home)
    sign_in.save(home, saved.changed({"grant": saved.grant.changed(fields)}))


def test_the_device_flow_signs_in_and_later_commands_need_no_setting(cli, company, issuer, home):
    issuer.device_refusals += ["authorization_pending", "slow_down"]

    ran = cli("login", "--server", company.grpc)

    assert f"Open {issuer.url}/activate and confirm the code WDJB-MJHT." in ran.errors
    assert issuer.pauses == [1, 1, 6]
    assert issuer.device_request == {"client_id": "cli", "scope": "openid offline_access"}
    assert cli("whoami", "--json").rows[0]["subject"] == "alice"
    assert stat.S_IMODE((home / "sign-in.json").stat().st_mode) == 0o600
    assert stat.S_IMODE(home.stat().st_mode) == 0o700
    assert not (home / "log.db").exists()


@pytest.mark.parametrize(
    ("refusal", "said"),
    [("access_denied", "declined"), ("expired_token", "expired"), ("invalid_client", "public")],
)
def test_a_sign_in_that_is_not_confirmed_saves_nothing(cli, company, issuer, home, refusal, said):
    issuer.device_refusals.append(refusal)

    assert said in cli("login", "--server", company.grpc, status=1).errors
    assert sign_in.read(home) is None


@pytest.mark.parametrize("form", ["{grpc}", "http://{grpc}", "http://{http}/sessions", "{http}"])
def test_either_of_the_servers_addresses_will_do(cli, company, issuer, home, form):
    cli("login", "--server", form.format(grpc=company.grpc, http=company.http))

    assert sign_in.read(home).server == company.grpc


@pytest.mark.parametrize(
    ("url", "server", "tls"),
    [
        ("https://Book.example.com/", "book.example.com:443", True),
        ("book.example.com:7411", "book.example.com:7411", True),
        ("http://book.example.com", "book.example.com:80", False),
        ("[::1]:7411", "[::1]:7411", None),
    ],
)
def test_tls_is_the_default_beyond_loopback(home, url, server, tls):
    settings = signing_in.settings_for(home, url, None)

    assert (settings.server, settings.tls, settings.allow_plaintext) == (server, tls, False)


def test_how_to_trust_the_server_is_saved_with_the_sign_in(
    cli, paste, servers, certificates, tmp_path
):
    pair = certificates.server_certificate, certificates.server_key
    secure = servers("--tls-cert-file", pair[0], "--tls-key-file", pair[1], home=tmp_path / "tls")
    token, url = secure.token.encode(), f"https://{secure.http}"
    assert "not trusted" in paste(token, "--server", url, status=1).errors

    paste(token, "--server", url, "--tls-ca-file", certificates.authority)

    assert cli("whoami", "--json").rows[0]["role"] == "admin"


def test_a_token_that_is_pasted_at_a_terminal_is_not_shown(company):
    token, (terminal, its_end) = token_of(company, "ada"), pty.openpty()
    command = [*COMMAND, "login", "--server", company.grpc, "--with-token"]
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), its_end)
    with subprocess.Popen(command, **ends, start_new_session=True), open(terminal, "r+b", 0) as tty:
        os.close(its_end)
        assert b"Paste a token" in tty.read(1000)
        tty.write(token + b"\n")
        shown = tty.readline() + tty.readline()

    assert b"as ada" in shown
    assert token not in shown


@pytest.mark.parametrize("url", ["", "ftp://host", "https://ada:secret@host", "host:port", "[::1"])
def test_a_bad_address_is_refused_without_being_repeated(cli, url):
    said = cli("login", "--server", url, status=1).errors

    assert "invalid_argument" in said
    assert "secret" not in said


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda token: token,
        lambda token: codecs.BOM_UTF8 + b" " + token + b"\r\n\r\n",
        lambda token: f"{token.decode()}\r\n".encode("utf-16"),
    ],
)
def test_a_token_is_read_from_standard_input(cli, paste, company, saved_as):
    ran = paste(
        saved_as(token := token_of(company, "ada")), "--server", company.grpc, "--with-token"
    )

    assert token not in ran.data + ran.errors.encode()
    assert cli("whoami", "--json").rows[0]["subject"] == "ada"


@pytest.mark.parametrize("data", [b"", b"two words", b"mb_wrong", b"\xff\x00"])
def test_a_bad_token_leaves_the_earlier_sign_in(cli, paste, company, data):
    paste(token_of(company, "ada"), "--server", company.grpc, "--with-token")

    paste(data, "--with-token", status=1)

    assert cli("whoami", "--json").rows[0]["subject"] == "ada"


def test_the_saved_token_goes_to_no_other_server(cli, paste, company, servers, tmp_path, home):
    other = servers(home=tmp_path / "other")
    # The other server has no issuer, so it asks for a token. Only the first would accept this one.
    paste(token_of(other, "ada"), "--server", other.grpc)

    assert ClientSettings.load(server=company.grpc).sign_in() is None
    with Client() as book:
        paste(token_of(company, "bo"), "--server", company.grpc, "--with-token")
        assert book.settings.server == other.grpc
        assert book.settings.sign_in() is None


def test_the_homes_own_token_does_not_go_to_the_signed_in_server(paste, company, server):
    paste(token_of(company, "ada"), "--server", company.grpc, "--with-token")

    assert ClientSettings.load().server == company.grpc
    assert ClientSettings.load(token=server.token).server == ""


def test_a_token_that_the_home_issued_does_not_go_to_the_signed_in_server(paste, company):
    with Client() as owner:
        token = owner.create_token("lin").secret

    ran = paste(token_of(company, "ada"), "--server", company.grpc, "--with-token")

    assert "now record on the server" in ran.errors
    assert ClientSettings.load(token=token).server == ""


def test_clients_that_find_the_token_due_together_renew_it_once(cli, company, issuer, home):
    cli("login", "--server", company.grpc)
    change_grant(home, token=issuer.token(exp=1), renew_at=0)
    issuer.requests.clear()

    def subject(_):
        with Client() as book:
            return book.identity().principal.subject

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(subject, range(4))) == {"alice"}
    assert issuer.requests.count("/token") == 1


def test_an_open_client_renews_a_token_that_the_server_refuses(cli, company, issuer, home):
    cli("login", "--server", company.grpc)
    change_grant(home, token=issuer.token(exp=1))
    with Client() as book:
        with pytest.raises(errors.Unauthenticated):
            book.identity()
        change_grant(home, renew_at=0)

        assert book.identity().principal.subject == "alice"


def test_an_outage_of_the_issuer_does_not_end_the_sign_in(cli, company, issuer, home):
    cli("login", "--server", company.grpc)
    change_grant(home, renew_at=0)
    issuer.answers["/token"] = 503, {}, b""
    with pytest.raises(errors.IdentityUnavailable), Client(timeout_seconds=0.1) as book:
        book.identity()
    issuer.answers.clear()

    cli("whoami")


def test_a_sign_in_that_the_issuer_has_ended_says_what_to_do(cli, company, issuer, home):
    cli("login", "--server", company.grpc)
    change_grant(home, refresh_token="ended", renew_at=0)

    assert "Run 'minutebook login' again" in cli("whoami", status=1).errors
    cli("login")
    cli("whoami")


def test_logout_revokes_the_refresh_token_and_returns_to_the_home(cli, company, issuer, home):
    cli("login", "--server", company.grpc)
    refresh_token = sign_in.read(home).grant.refresh_token

    assert cli("logout").errors == ""
    assert refresh_token not in issuer.refresh_tokens
    assert ClientSettings.load().server == ""
    assert "not signed in" in cli("logout").output


def test_a_damaged_sign_in_is_named_and_can_be_replaced(cli, company, issuer, home):
    home.mkdir()
    (home / "sign-in.json").write_text('{"server": ')

    assert "sign-in.json is damaged" in cli("whoami", status=1).errors
    cli("login", "--server", company.grpc)
    cli("whoami")


@pytest.mark.parametrize("is_chosen", [False, True])
def test_a_pasted_token_is_told_when_it_ends_and_whether_collecting_does(paste, company, is_chosen):
    with company.client() as admin:
        issued = admin.create_token("ada", expires_at="2099-01-02T12:00:00Z" if is_chosen else None)

    said = paste(issued.secret.encode(), "--server", company.grpc, "--with-token").output

    assert f"expires on {issued.token.expires_at.astimezone():%Y-%m-%d at %H:%M}" in said
    assert ("stops then too" in said, "keeps renewing" in said) == (is_chosen, not is_chosen)
