"""The tree and the notes, against published vectors and the definitions in RFC 6962."""

import json
from base64 import b64decode
from hashlib import sha256
from pathlib import Path

import pytest

from minutebook.wire import merkle
from minutebook.wire.notes import Checkpoint, PublicKey, SigningKey, signed_text
from tests.api.calls import refused

VECTORS = Path(__file__).parents[3] / "shared" / "samples" / "merkle"
LEAVES = [sha256(bytes([0, number])).digest() for number in range(40)]
KEY, WITNESS = SigningKey("example.com/log", bytes(32)), SigningKey("witness", b"w" * 32)
CHECKPOINT = Checkpoint("example.com/log", 40, LEAVES[0])
NOTE = KEY.sign(CHECKPOINT.text)


def vectors(name):
    if not VECTORS.exists():
        pytest.skip(f"transparency-dev/merkle's test vectors are not at {VECTORS}")
    for line in (VECTORS / name).read_text().splitlines():
        case = json.loads(line)
        yield case, [b64decode(each) for each in case["proof"] or ()]


def root_of(leaves):
    if len(leaves) == 1:
        return leaves[0]
    split = max(2**power for power in range(8) if 2**power < len(leaves))
    return sha256(b"\x01" + root_of(leaves[:split]) + root_of(leaves[split:])).digest()


def hashes(spans):
    return [root_of(LEAVES[span.start : span.stop]) for span in spans]


def test_every_published_inclusion_vector_gets_its_verdict():
    for case, proof in vectors("inclusion.jsonl"):
        root, leaf = b64decode(case["root"]), b64decode(case["leafHash"])
        accepted = merkle.includes(root, case["treeSize"], case["leafIdx"], leaf, proof)
        assert accepted != case["wantErr"], case


def test_every_published_consistency_vector_gets_its_verdict():
    for case, proof in vectors("consistency.jsonl"):
        old, new = b64decode(case["root1"]), b64decode(case["root2"])
        accepted = merkle.extends(new, case["size2"], old, case["size1"], proof)
        assert accepted != case["wantErr"], case


def test_every_proof_of_every_small_tree_holds_and_no_other_leaf_or_root_fits_it():
    tree = merkle.Frontier()
    assert tree.root == sha256(b"").digest()
    for size, leaf in enumerate(LEAVES, start=1):
        tree.extend([leaf])
        assert tree.root == root_of(LEAVES[:size])
        for index in range(size):
            path = hashes(merkle.inclusion_spans(index, size))
            assert merkle.includes(tree.root, size, index, LEAVES[index], path)
            assert not merkle.includes(tree.root, size, index, LEAVES[index - 1], path)
            path, old = hashes(merkle.consistency_spans(index + 1, size)), LEAVES[: index + 1]
            assert merkle.extends(tree.root, size, root_of(old), len(old), path)
            assert not merkle.extends(tree.root, size, bytes(32), len(old), path)


def test_a_note_from_another_implementation_verifies():
    """A key and a signature made by golang.org/x/mod/sumdb/note."""
    key = "PeterNeumann+c74f20a3+ARpc2QcUPDhMQegwxbzhKqiBfsVkmqq/LDE4izWy10TW"
    text = (
        "If you think cryptography is the answer to your problem,\n"
        "then you don't know what your problem is.\n"
    )
    signature = (
        "x08go/ZJkuBS9UG/SffcvIAQxVBtiFupLLr8pAcElZInNIuGUgYN1FFYC2pZSNXg"
        "KvqfqdngotpRZb6KE6RyyBwJnAM="
    )
    assert signed_text(f"{text}\n— PeterNeumann {signature}\n", [PublicKey.parse(key)]) == text
    assert str(PublicKey.parse(key)) == key


def test_unknown_signatures_and_extension_lines_are_passed_over():
    cosigned = NOTE + WITNESS.sign(CHECKPOINT.text).rpartition("\n\n")[2] * 16
    for note in (cosigned, KEY.sign(CHECKPOINT.text + "extension\n")):
        assert Checkpoint.verified(note, [KEY.public]) == CHECKPOINT


@pytest.mark.parametrize(
    "note",
    [
        "",
        CHECKPOINT.text,
        NOTE.replace("\n40\n", "\n41\n"),
        NOTE.replace("\n", "\r\n"),
        NOTE[:-1],
        NOTE + "trailing\n",
        NOTE + "— other AAAAAAAAA\n",
        WITNESS.sign(CHECKPOINT.text),
        KEY.sign(CHECKPOINT.text.replace("\n40\n", "\n040\n")),
        KEY.sign("not a checkpoint\n"),
    ],
    ids=range(10),
)
def test_a_note_that_is_malformed_changed_or_someone_elses_is_refused(note):
    with refused("checkpoint_untrusted"):
        Checkpoint.verified(note, [KEY.public])
