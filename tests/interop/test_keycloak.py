"""The manual's recipe for Keycloak, against a real one from Maven Central."""

import json
import os
import re
import secrets
import signal
import subprocess
import tomllib

import pytest
import requests
from playwright.sync_api import expect

from infra import local_kafka
from infra.browser import chromium
from infra.service import HOST, LocalService, free_port, run
from minutebook import Client
from minutebook.connections import sign_in as saved_sign_in
from minutebook.domain.errors import Unauthenticated
from tests.identity.test_oidc import MANUAL
from tests.processes import COMMAND
from tests.runner.rig import rigged
from tests.services import require

pytestmark = [pytest.mark.interop, pytest.mark.timeout(900)]
DISTRIBUTION = "org.keycloak:keycloak-quarkus-dist:26.7.3:tar.gz"
PASSWORD = secrets.token_hex(16)
REALMS = ("with-mappers", "without")


def first_example(language):
    return re.search(rf"```{language}\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]


class Keycloak(LocalService):
    _READY = "Listening on:"
    _STOP = signal.SIGTERM
    _CRASH = signal.SIGKILL

    def __init__(self, directory):
        super().__init__(directory)
        self.port, self.console = free_port(), f"{HOST}:{free_port()}"

    def kill(self):
        if self.pid:  # kc.sh runs Java as its child, which would otherwise outlive it.
            os.killpg(self.pid, signal.SIGKILL)
        super().kill()

    def issuer(self, realm):
        return f"http://{HOST}:{self.port}/realms/{realm}"

    def access_token(self, realm):
        form = {"grant_type": "password", "username": "alice", "password": PASSWORD}
        with requests.Session() as web:
            web.trust_env = False
            endpoint = f"{self.issuer(realm)}/protocol/openid-connect/token"
            return web.post(endpoint, form, auth=("minutebook", PASSWORD)).json()["access_token"]

    def _prepare(self):
        local_kafka.maven(
            "dependency:copy", f"-Dartifact={DISTRIBUTION}", f"-DoutputDirectory={self.directory}"
        )
        [archive] = self.directory.glob("*.tar.gz")
        run(["tar", "xzf", archive, "--strip-components=1"], **self._options())
        (imports := self.directory / "data/import").mkdir(parents=True)
        for name, mappers in zip(REALMS, (json.loads(first_example("json")), []), strict=True):
            (imports / f"{name}-realm.json").write_text(json.dumps(self._realm(name, mappers)))
        run(["bin/kc.sh", "build", "--db=dev-file"], seconds=600, **self._options())

    def _realm(self, name, mappers):
        client = {"clientId": "minutebook", "secret": PASSWORD, "protocolMappers": mappers}
        client |= {"directAccessGrantsEnabled": True}
        client |= {"redirectUris": [f"http://{self.console}/sign-in/callback"]}
        device = {"clientId": "minutebook-cli", "publicClient": True}
        device |= {"attributes": {"oauth2.device.authorization.grant.enabled": "true"}}
        device |= {"protocolMappers": mappers[:1]}
        user = {"username": "alice", "enabled": True}
        user |= {"realmRoles": ["compliance", "offline_access"]}
        user |= {"email": "alice@example.com", "firstName": "A", "lastName": "A"}
        user |= {"credentials": [{"type": "password", "value": PASSWORD}]}
        roles = {"realm": [{"name": "compliance"}]}
        return {
            "realm": name,
            "enabled": True,
            "roles": roles,
            "clients": [client, device],
            "users": [user],
        }

    def _command(self):
        address = [f"--http-host={HOST}", f"--http-port={self.port}", "--http-enabled=true"]
        alone = ["--hostname-strict=false", "--cache=local"]
        return ["bin/kc.sh", "start", "--optimized", "--import-realm", *address, *alone]

    def _options(self):
        own = {
            "HOME": str(self.directory),
            "JAVA_OPTS_APPEND": "-XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true",
            # It would otherwise look for SSSD on the machine's message bus.
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={self.directory}/no-bus",
        }
        return {"cwd": self.directory, "env": os.environ | own}


@pytest.fixture(scope="module")
def keycloak(tmp_path_factory):
    require(local_kafka)  # For Java and Maven.
    with Keycloak(tmp_path_factory.mktemp("keycloak")) as it:
        yield it


@pytest.fixture(scope="module")
def server(tmp_path_factory, keycloak):
    [example] = tomllib.loads(first_example("toml"))["oidc"]
    example |= {"client_id": "minutebook", "client_secret": PASSWORD}
    example |= {"device_client_id": "minutebook-cli"}
    oidc = [example | {"issuer": keycloak.issuer(realm)} for realm in REALMS]
    with rigged(tmp_path_factory.mktemp("server"), oidc=oidc) as rig:
        rig.server.stop()
        rig.server.http = keycloak.console  # The realms were given this address.
        yield rig.server.start()


def sign_in(page, server, realm):
    page.goto(f"http://{server.http}/sign-in/issuers/{REALMS.index(realm)}")
    enter_password(page)


def enter_password(page):
    page.locator("#username").fill("alice")
    page.locator("#password").fill(PASSWORD)
    page.keyboard.press("Enter")


def test_with_the_mappers_one_person_has_one_role_in_the_api_and_the_console(keycloak, server):
    with Client(server.grpc, keycloak.access_token("with-mappers")) as book:
        me = book.identity()
    assert (me.role, me.principal.name) == ("auditor", "A A")

    with chromium() as browser:
        sign_in(page := browser.new_page(), server, "with-mappers")
        expect(page.locator(".me")).to_contain_text("auditor in acme", timeout=30_000)
        expect(page.locator(".me")).to_contain_text(me.principal.name)


def test_login_uses_the_device_flow_renews_its_token_and_logout_ends_it(server, cli, home):
    command = [*COMMAND, "login", "--server", f"http://{server.http}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as login:
        try:
            with chromium() as browser:
                page = browser.new_page()
                page.goto(re.search(r"Open (\S+)", login.stderr.readline())[1])
                enter_password(page)
                page.locator("[name=accept]").click()
                assert login.wait(60) == 0, login.stderr.read()
        finally:
            login.kill()
    first = saved_sign_in.read(home)
    saved_sign_in.save(home, first.changed({"grant": first.grant.changed({"renew_at": 0})}))

    assert cli("whoami", "--json").rows[0]["role"] == "auditor"
    second = saved_sign_in.read(home)
    assert second.grant.token != first.grant.token

    assert cli("logout").errors == ""
    saved_sign_in.save(home, second.changed({"grant": second.grant.changed({"renew_at": 0})}))
    assert "Your sign-in has ended" in cli("whoami", status=1).errors


def test_without_them_each_refusal_names_what_is_missing(keycloak, server):
    token = keycloak.access_token("without")
    with pytest.raises(Unauthenticated, match="audience"), Client(server.grpc, token) as book:
        book.identity()

    with chromium() as browser:
        sign_in(page := browser.new_page(), server, "without")
        expect(page.get_by_role("alert")).to_contain_text("realm_access.roles", timeout=30_000)
