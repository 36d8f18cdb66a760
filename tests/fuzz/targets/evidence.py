"""Signed notes, public keys and bundles. What is accepted must say what was signed."""

import io

from minutebook import Client
from minutebook.domain.errors import Misconfigured
from minutebook.store.keys.signing_file import SigningKeyFile
from minutebook.store.proofs.bundle_check import check_bundle
from minutebook.wire.notes import (
    Checkpoint,
    PublicKey,
    SigningKey,
    handovers_in,
    key_name,
    keys_in_force,
    origin,
)
from tests.fuzz.harness import Parser
from tests.fuzz.mutations import as_text, or_bytes, spoil_bytes, spoil_jsonl

_EPOCH = "0123456789abcdef" * 2
_SIGNER = SigningKey(key_name(_EPOCH), bytes(32))
_CHECKPOINT = Checkpoint(origin(_EPOCH, _EPOCH), 40, bytes(range(32)))


def note(_scratch):
    """Half are spoiled before they are signed, to reach what reads the text."""
    signed = _SIGNER.sign(_CHECKPOINT.text)
    witnessed = SigningKey("witness", b"w" * 32).sign(_CHECKPOINT.text).rpartition("\n\n")[2]

    def spoil(chance, data):
        text = spoil_bytes(chance, _CHECKPOINT.text.encode()).decode(errors="replace")
        return _SIGNER.sign(text).encode()

    def feed(data):
        Checkpoint.verified(as_text(data), [_SIGNER.public])
        text = as_text(data).rpartition("\n\n")[0] + "\n"
        # Past this, base64 has spare bits.
        assert _SIGNER.sign(text)[:-3].rpartition(" ")[2] in as_text(data), "it was never signed"

    return Parser([signed.encode(), (signed + witnessed).encode()], or_bytes(spoil), feed)


def handovers(_scratch):
    """Half spoil the handover inside its line. No change may make another key trusted."""
    successor = SigningKey(key_name(_EPOCH), b"s" * 32)
    handover, signed = _SIGNER.hand_over(successor, 30), successor.sign(_CHECKPOINT.text)

    def spoil(chance, data):
        if chance.random() < 0.3:  # A second handover by the retired key must change nothing.
            thief = SigningKey(key_name(_EPOCH), chance.randbytes(32))
            return data + _SIGNER.hand_over(thief, chance.randrange(99)).line.encode()
        note = spoil_bytes(chance, handover.note.encode()).decode(errors="replace")
        return (signed + handover._replace(note=note).line).encode()

    def feed(data):
        assert Checkpoint.verified(as_text(data), [_SIGNER.public]) == _CHECKPOINT
        keys = keys_in_force([_SIGNER.public], handovers_in(as_text(data)))
        assert [it for it in keys if it.last_size is None] == [successor.public]

    return Parser([(signed + handover.line).encode()], or_bytes(spoil), feed)


def signing_key_file(scratch):
    def no_provider(_name):
        raise Misconfigured("No plugin is enabled.")

    def feed(data):
        (scratch / "signing.key").write_bytes(data)
        seeds = SigningKeyFile(scratch / "signing.key", "", no_provider).read().seeds
        assert {len(seed) for seed in seeds} == {32}

    def spoil(chance, data):
        return b"\r\n".join(chance.choices([*data.splitlines(), b" ", b"a b#c d"], k=3))

    line = _SIGNER.hand_over(SigningKey(key_name(_EPOCH), b"s" * 32), 30).line
    seeds = [f"{'ab' * 32}\n{'cd' * 32}\n{line}".encode()]
    return Parser(seeds, or_bytes(spoil), feed)


def public_key(_scratch):
    def spoil(chance, data):
        name = spoil_bytes(chance, _SIGNER.public.name.encode()).decode(errors="replace")
        return str(PublicKey(name, chance.randbytes(32))).encode()

    def feed(data):
        assert str(PublicKey.parse(as_text(data))) == as_text(data).strip(), "it is another key"

    return Parser([str(_SIGNER.public).encode()], or_bytes(spoil), feed)


def bundle(scratch):
    """An input's first line is the public key, so that a saved one can be checked again."""
    with Client() as book:
        parent = book.create_session("Refund").id
        texts = ["Hello", "A large result. " * 9000, "A secret"]
        book.append(parent, [{"role": "user", "text": text} for text in texts])
        fork = book.fork_session(parent).id
        book.redact(parent, list(book.transcript(parent))[-1].version)
        book.create_session("Helper", parent_id=fork)
        erased = book.create_session("Gone").id
        book.erase_session(erased)
        key = book.checkpoint().public_key.encode() + b"\n"
        book.export_bundle(fork, scratch / fork, withhold=[f"{parent}@2"])
        book.export_bundle(erased, scratch / erased)
    seeds = [key + (scratch / session_id).read_bytes() for session_id in (fork, erased)]

    def check(data):
        file = io.BytesIO(data)
        return check_bundle(file, [PublicKey.parse(file.readline().decode())])

    def feed(data):
        checked = check(data)
        if data.startswith(key):
            assert checked in true, "a changed bundle proves something else"

    true = [check(seed) for seed in seeds]
    return Parser(seeds, lambda chance, data: key + spoil_jsonl(chance, data[len(key) :]), feed)
