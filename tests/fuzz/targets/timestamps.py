"""RFC 3161 responses and files of roots. What is accepted must say what the authority signed."""

from minutebook.wire.notes import Checkpoint
from minutebook.wire.timestamps import certificates_in, verified
from tests.anchors.authority import Authority
from tests.fuzz.harness import Parser, Refused
from tests.fuzz.mutations import spoil_bytes

_CHECKPOINT = Checkpoint("minutebook/" + "0" * 32, 40, bytes(range(32)))


def response(scratch):
    authority = Authority(scratch / "authority")
    seed, roots = authority.stamp(_CHECKPOINT.text), certificates_in(authority.roots.read_bytes())
    true = verified(_CHECKPOINT, seed, roots)

    def feed(data):
        if not (stamp := verified(_CHECKPOINT, data, roots)):
            raise Refused
        assert stamp == true, "a changed timestamp proves another time"

    return Parser([seed], spoil_bytes, feed)


def roots(scratch):
    seed = Authority(scratch / "authority").roots.read_bytes()
    return Parser([seed], spoil_bytes, certificates_in)
