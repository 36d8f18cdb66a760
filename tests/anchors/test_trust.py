"""The witness policy, and the check of one cosigned checkpoint."""

import codecs
from itertools import combinations

import pytest

from minutebook.domain.errors import InvalidArgument
from minutebook.store.proofs.checkpoints import read_policy
from minutebook.wire.notes import Checkpoint, SigningKey, key_name, origin
from minutebook.wire.trust import Trust
from minutebook.wire.witness_policy import WitnessPolicy
from tests.anchors.witnesses import Cosigner
from tests.api.calls import outcome, refused

FIRST, SECOND = "ab" * 16, "cd" * 16
LOG = SigningKey(key_name(FIRST), bytes(32))
CHECKPOINT = Checkpoint(origin(FIRST, FIRST), 40, bytes(32))
A, B, C, D = map(Cosigner, "abcd")
POLICY = f"""\
# Two of our own, and the regulator.
log {LOG.public}
witness a {A.key} https://a.example/
\twitness  b\t{B.key}
witness c {C.key}
group ours 2 a b c

witness d {D.key}
group both all ours d
quorum both
"""
TRUST = Trust(policy=WitnessPolicy.parse(POLICY))


def cosigned(*cosigners, checkpoint=CHECKPOINT):
    lines = [it.cosign(checkpoint.text, 1000 + n) for n, it in enumerate(cosigners)]
    return LOG.sign(checkpoint.text) + "".join(lines)


def test_exactly_the_sets_of_witnesses_that_the_policy_describes_are_a_quorum():
    every_set = [it for size in range(5) for it in combinations([A, B, C, D], size)]
    accepted = [
        it for it in every_set if outcome(TRUST.check, cosigned(*it)) != "checkpoint_untrusted"
    ]
    assert accepted == [(A, B, D), (A, C, D), (B, C, D), (A, B, C, D)]


def test_the_time_is_the_last_at_which_a_whole_quorum_had_seen_nothing_later():
    verdict = TRUST.check(cosigned(A, B, C, D))
    assert (verdict.witnesses, verdict.witnessed_at.timestamp()) == (["a", "b", "c", "d"], 1001)


@pytest.mark.parametrize(
    "note",
    [
        cosigned(A, A, D),
        cosigned(A, Cosigner("stranger"), D),
        cosigned(A, D) + B.cosign(CHECKPOINT._replace(size=41).text, 1000),
        cosigned(A, D) + B.cosign(CHECKPOINT.text, 2**63),
        cosigned(A, B, D).replace(LOG.sign(CHECKPOINT.text), CHECKPOINT.text + "\n"),
    ],
    ids=["twice", "a stranger", "of another tree", "an impossible time", "not the log's"],
)
def test_a_cosignature_that_proves_nothing_does_not_count(note):
    with refused("checkpoint_untrusted"):
        TRUST.check(note)


def test_cosignatures_count_only_for_an_origin_that_the_verifier_has_named():
    restored = CHECKPOINT._replace(origin=origin(FIRST, SECOND))
    note, new_key = cosigned(A, B, D, checkpoint=restored), LOG.public.named(restored.origin)
    assert Trust([LOG.public]).check(note).checkpoint == restored
    assert Trust([new_key]).check(cosigned()).checkpoint == CHECKPOINT
    with refused("checkpoint_untrusted"):
        TRUST.check(note)
    assert "restored" in Trust([new_key], TRUST.policy).check(note).sentences()[1]

    # This origin names the first epoch too, so it could carry a second history.
    released = CHECKPOINT._replace(origin=f"minutebook/{FIRST}/{FIRST}")
    assert Trust([LOG.public]).check(cosigned(checkpoint=released)).checkpoint == released
    with refused("checkpoint_untrusted"):
        TRUST.check(cosigned(A, B, D, checkpoint=released))


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + POLICY.encode(),
        POLICY.replace("\n", "\r\n").encode("utf-16"),
        POLICY.strip().replace("\n", "\r").encode(),
        b"# Z\xfcrich\n" + POLICY.encode(),
    ],
    ids=["a byte order mark", "as PowerShell saves it", "bare returns", "Latin-1"],
)
def test_a_policy_is_read_as_people_save_it(tmp_path, data):
    (tmp_path / "policy").write_bytes(data)
    assert read_policy(tmp_path / "policy") == TRUST.policy


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("quorum both", "", "exactly one 'quorum'"),
        ("quorum both", "quorum both\nquorum none", "exactly one 'quorum'"),
        ("quorum both", "quorum others", "Line 10 .* No earlier line defines others"),
        ("ours 2", "ours 0", "from 1 to 3"),
        ("ours 2", "ours 4", "from 1 to 3"),
        ("2 a b c", "2 a a c", "count twice"),
        ("all ours d", "all ours a", "count twice"),
        ("2 a b c", "2 a b none", "No earlier line defines none"),
        ("witness c", "witness none", "already taken"),
        ("group ours", "group a", "already taken"),
        (C.key, A.key, "listed twice"),
        (C.key, str(LOG.public), "not a witness's key"),
        (str(LOG.public), A.key, "not a public key"),
        ("https://a.example/", "file:///etc/passwd", "http or https"),
        ("witness c", "witness c\x1b", "control character"),
        ("witness d", "witnes d", "Line 8 .* Expected"),
    ],
    ids=range(16),
)
def test_a_faulty_policy_is_refused_with_its_fault(old, new, problem):
    with pytest.raises(InvalidArgument, match=problem):
        WitnessPolicy.parse(POLICY.replace(old, new))
