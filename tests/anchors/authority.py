"""A timestamp authority on loopback, whose answers come from `openssl ts`."""

import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

_CONFIG = """
[tsa]
default_tsa = authority
[authority]
serial = serial
signer_digest = sha256
default_policy = 1.2.3.4
digests = {digests}
accuracy = millisecs:500
clock_precision_digits = 3
ess_cert_id_alg = sha256
[signer]
extendedKeyUsage = critical,timeStamping
"""


def openssl(*arguments, cwd=None, data=b""):
    command = ["openssl", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, input=data, capture_output=True, check=True).stdout


class Authority:
    """Its tokens list the longer certificate first, which is not the order that DER requires."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.roots = folder, folder / "root.pem"
        self.accept("sha256")
        new = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        openssl(*new, "-subj", "/CN=root", "-keyout", "root.key", "-out", "root.pem", cwd=folder)
        new += ["-subj", f"/CN={'s' * 60}/O={'o' * 60}", "-keyout", "signer.key"]
        new += ["-CA", "root.pem", "-CAkey", "root.key", "-config", "tsa.cnf"]
        openssl(*new, "-extensions", "signer", "-out", "signer.pem", cwd=folder)

    def accept(self, digests):
        (self.folder / "tsa.cnf").write_text(_CONFIG.format(digests=digests))

    def reply(self, query):
        keys = ["-signer", "signer.pem", "-inkey", "signer.key", "-chain", "root.pem"]
        asked = ["-config", "tsa.cnf", "-queryfile", "/dev/stdin"]
        return openssl("ts", "-reply", *asked, *keys, cwd=self.folder, data=query)

    def stamp(self, text, digest="sha256"):
        return self.reply(openssl("ts", "-query", f"-{digest}", "-cert", data=text.encode()))

    def answer(self, query):
        return 200, self.reply(query)


@pytest.fixture
def authority(tmp_path, monkeypatch):
    """A running authority, which the settings name. Replace its `answer` to make it misbehave."""
    made = Authority(tmp_path / "authority")

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = made.answer(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        made.url = f"http://127.0.0.1:{server.server_port}/tsr"
        monkeypatch.setenv("MINUTEBOOK_TIMESTAMP_URL", made.url)
        yield made
        server.shutdown()
