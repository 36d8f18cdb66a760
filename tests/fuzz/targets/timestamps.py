"""RFC 3161 responses and files of roots. What is accepted must say what the authority signed."""

from cryptography.hazmat.primitives.serialization import Encoding

from minutebook.wire.notes import Checkpoint
from minutebook.wire.timestamps import certificates_in, verified
from tests.anchors.authority import Authority, openssl
from tests.fuzz.harness import Parser, Refused
from tests.fuzz.mutations import spoil_bytes

_CHECKPOINT = Checkpoint("minutebook/" + "0" * 32, 40, bytes(range(32)))


def response(scratch):
    """Nearly every change breaks a signature, so some inputs only list the certificates anew."""
    authority = Authority(scratch / "authority")
    seed, roots = authority.stamp(_CHECKPOINT.text), certificates_in(authority.roots.read_bytes())
    true = verified(_CHECKPOINT, seed, roots)
    signer = openssl("x509", "-in", authority.folder / "signer.pem", "-outform", "DER")

    def spoil(chance, data):
        if chance.random() < 0.2:
            root = roots[0].public_bytes(Encoding.DER)
            return data.replace(signer + root, root + signer)
        return spoil_bytes(chance, data)

    def feed(data):
        if not (stamp := verified(_CHECKPOINT, data, roots)):
            raise Refused
        assert stamp == true, "a changed timestamp proves another time"

    return Parser([seed], spoil, feed)


def roots(scratch):
    seed = Authority(scratch / "authority").roots.read_bytes()
    return Parser([seed, seed + b"Some text\n" * 100 + seed], spoil_bytes, certificates_in)
