"""What Minutebook wrote itself and reads back: the spool, the topic and the erasure ledger."""

import base64
import hashlib
import io
import json

from minutebook import Client
from minutebook.client.topic_events import event_of
from minutebook.runner.acp import frames
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.recovery.ledger import Ledger
from minutebook.wire import cloudevents
from minutebook.wire.leaves import leaf_hash
from tests.fuzz.harness import Parser, Refused
from tests.fuzz.mutations import spoil_bytes, spoil_jsonl
from tests.fuzz.samples import TALK
from tests.fuzz.targets import acp, places

_EPOCH, _MICROS = "0123456789abcdef" * 2, 1_772_442_000_000_000


def spool(_scratch):
    book = Client()
    batches = acp.spool_of([frames.parse(line) for line in io.BytesIO(TALK)])

    def feed(data):
        acp.write(book, [data.decode(errors="replace")])

    return Parser([batch.encode() + b"\n" for batch in batches], spoil_jsonl, feed)


def topic(scratch):
    """An input is a line of headers and then the value. Anyone can compute a leaf hash."""
    book, _ = places.store()
    book.checkpoint()
    book.export_bundle(book.list_sessions().sessions[0].id, scratch / "bundle")
    lines = map(json.loads, (scratch / "bundle").read_bytes().splitlines())
    envelopes = [base64.urlsafe_b64decode(it["event"]["envelope"]) for it in lines if "event" in it]

    def record(envelope, valid):
        leaf = leaf_hash(_EPOCH, 7, _MICROS, hashlib.sha256(envelope or b"").digest(), None)
        value, headers = cloudevents.encode(
            cloudevents.Published(4, 3, _EPOCH, 7, _MICROS, leaf, valid), 0
        )
        value = value.replace(valid[:-1], envelope[:-1]) if valid else value
        return json.dumps({name: it.decode() for name, it in headers}).encode() + b"\n" + value

    def spoil(chance, data):
        headers, _, value = data.partition(b"\n")
        match chance.randrange(4):
            case 0:
                return spoil_bytes(chance, headers) + b"\n" + value
            case 1:
                valid = chance.choice(envelopes)
                return record(spoil_jsonl(chance, valid).strip(), valid)
        spoiled = spoil_jsonl(chance, value).replace(b'": ', b'":').replace(b', "', b',"')
        return headers + b"\n" + spoiled

    def feed(data):
        line, _, value = data.partition(b"\n")
        pairs = (pair.partition(b'": "') for pair in line[2:-2].split(b'", "'))
        headers = [(name.decode(errors="replace"), it) for name, _, it in pairs]
        try:
            event_of(cloudevents.decode(value, headers, 0))
        except ValueError:
            raise Refused from None

    return Parser([record(it, it) for it in (None, *envelopes[:2])], spoil, feed)


def ledger(scratch):
    """An input is a file's name, on a line, and then the file."""
    book, _ = places.store()
    session_id = book.list_sessions().sessions[0].id
    book.checkpoint()
    book.redact(session_id, next(book.transcript(session_id)).version)
    book.erase_session(session_id)
    book.close()
    files = sorted((scratch / "home").glob("**/ledger/*.json"))
    folder = scratch / "ledger"
    folder.mkdir()

    def spoil(chance, data):
        name, _, content = data.partition(b"\n")
        if chance.randrange(10):
            return name + b"\n" + spoil_jsonl(chance, content)
        return b"%d-1.json\n%s" % (10 ** chance.randrange(30), content)

    def feed(data):
        name, _, content = data.partition(b"\n")
        (file := folder / name.decode()).write_bytes(content)
        try:
            [_] = Ledger(Folder(scratch)).entries()
        finally:
            file.unlink()

    return Parser([it.name.encode() + b"\n" + it.read_bytes() for it in files], spoil, feed)
