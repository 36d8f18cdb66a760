"""A small witness that follows c2sp.org/tlog-witness. The interop tests use litewitness instead."""

import threading
import time
from base64 import b64decode, b64encode
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from minutebook.wire import merkle
from minutebook.wire.notes import Checkpoint, PublicKey


class Cosigner:
    def __init__(self, name):
        self.name = f"witness.example/{name}"
        self._private = Ed25519PrivateKey.from_private_bytes(sha256(name.encode()).digest())
        typed = b"\x04" + self._private.public_key().public_bytes_raw()
        self._id = sha256(self.name.encode() + b"\n" + typed).digest()[:4]
        self.key = f"{self.name}+{self._id.hex()}+{b64encode(typed).decode()}"

    def cosign(self, text, seconds):
        signature = self._private.sign(f"cosignature/v1\ntime {seconds}\n{text}".encode())
        return f"— {self.name} {b64encode(self._id + seconds.to_bytes(8) + signature).decode()}\n"


class Witness(Cosigner):
    """Set `reply` to a status and a body to replace its answers, or clear `awake` to hang it."""

    def __init__(self, name):
        super().__init__(name)
        self.keys, self.trees, self.requests, self.reply = {}, {}, 0, None
        self.awake, witness = threading.Event(), self
        self.awake.set()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                witness.requests += 1
                request = self.rfile.read(int(self.headers["Content-Length"])).decode()
                if not witness.awake.is_set():
                    return witness.awake.wait()
                status, body = witness.reply or witness._answer(request)
                self.send_response(status)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def tell(self, origin, public_key):
        self.keys[origin] = PublicKey.parse(public_key)

    def close(self):
        self.awake.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        head, _, note = request.partition("\n\n")
        old, *proof = head.removeprefix("old ").split("\n")
        if not (key := self.keys.get(note.partition("\n")[0])):
            return 404, ""
        if str(key.id.hex()) not in [b64decode(it.split()[2])[:4].hex() for it in _lines(note)]:
            return 403, ""
        new = Checkpoint.verified(note, [key])
        size, root = self.trees.get(new.origin, (0, b""))
        if int(old) > new.size:
            return 400, ""
        if int(old) != size or (size == new.size and root != new.root):
            return 409, f"{size}\n"
        if size and not merkle.extends(new.root, new.size, root, size, [*map(b64decode, proof)]):
            return 422, ""
        self.trees[new.origin] = new.size, new.root
        return 200, self.cosign(new.text, int(time.time()))


def _lines(note):
    return note.rpartition("\n\n")[2].splitlines()


def write_policy(path, witnesses, quorum):
    lines = [f"witness w{n} {it.key} {it.url}" for n, it in enumerate(witnesses, start=1)]
    members = " ".join(line.split()[1] for line in lines)
    path.write_text("\n".join([*lines, f"group enough {quorum} {members}", "quorum enough\n"]))
    return path


@pytest.fixture
def witnesses(tmp_path, monkeypatch, lower):
    """Three that know no log yet. The settings name them, in a policy that needs two."""
    started = [Witness(name) for name in ("one", "two", "three")]
    policy = write_policy(tmp_path / "policy", started, 2)
    monkeypatch.setenv("MINUTEBOOK_WITNESS_POLICY_FILE", str(policy))
    lower(ANCHOR_WAIT_SECONDS=60, ANCHOR_SECONDS=60)  # A busy machine must not look like an outage.
    yield started
    for witness in started:
        witness.close()
