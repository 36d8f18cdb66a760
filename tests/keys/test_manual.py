"""The manual's provider, against a stand-in that speaks the two calls of Vault's transit engine."""

import json
import re
import threading
from base64 import b64decode, b64encode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from minutebook import Client
from minutebook.host.lifecycle.plugins import enabled
from minutebook.host.settings import Settings
from minutebook.plugins import KeyRefused
from minutebook.testing import check_key_provider
from tests.api.calls import texts
from tests.installing import install
from tests.keys.vault import Vault
from tests.projections.entries import session_with, user

MANUAL = (Path(__file__).parents[2] / "docs/operators/key-providers.md").read_text()


class Transit(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        vault, context = self.server.vault, asked["associated_data"]
        try:
            if self.path == "/v1/transit/encrypt/minutebook":
                version, body = vault.wrap(b64decode(asked["plaintext"]), context)
                data = {"ciphertext": f"vault:{version}:{b64encode(body).decode()}"}
            else:
                _, version, body = asked["ciphertext"].split(":")
                secret = vault.unwrap(version, b64decode(body), context)
                data = {"plaintext": b64encode(secret).decode()}
        except KeyRefused:
            return self.send_error(400)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())


class Listener(ThreadingHTTPServer):
    request_queue_size = 32


@pytest.fixture
def url(tmp_path):
    with Listener(("127.0.0.1", 0), Transit) as server:
        server.vault = Vault(tmp_path / "vault")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_manuals_provider_conforms_and_keeps_a_homes_keys(url, home, tmp_path, monkeypatch):
    [code] = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    settings = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    install(monkeypatch, tmp_path / "site", transit="minutebook_transit:plugin")
    (tmp_path / "site/minutebook_transit.py").write_text(code)
    (tmp_path / "vault-token").write_text("a token")
    monkeypatch.setenv("no_proxy", "*")
    home.mkdir()
    settings = re.sub(r"https://[\w.:]+", url, settings).replace("/run/secrets", str(tmp_path))
    (home / "minutebook.toml").write_text(settings)

    check_key_provider(lambda: enabled(Settings.load())["transit"].key_provider)
    with Client() as book:
        assert texts(book, session_with(book, user("hello"))) == ["hello"]
    assert not (home / "master.key").exists()
