"""Witness policies and cosigned notes. No change to a note may add a witness or move its time."""

from minutebook.wire.witness_policy import WitnessPolicy
from tests.anchors.test_trust import POLICY, TRUST, A, B, D, cosigned
from tests.fuzz.harness import Parser
from tests.fuzz.mutations import as_text, or_bytes, spoil_bytes


def policy(_scratch):
    def feed(data):
        parsed = WitnessPolicy.parse(as_text(data))
        assert parsed.is_met_by([it.key for it in parsed.witnesses]), "nothing can meet it"
        assert parsed.is_met_by([]) != parsed.needs_witnesses, "it is met with no witness"

    return Parser([POLICY.encode()], spoil_bytes, feed)


def cosigned_note(_scratch):
    note = cosigned(A, B, D)

    def spoil(chance, _data):
        text, _, signatures = note.partition("\n\n")
        lines = chance.choices(signatures.splitlines(keepends=True), k=chance.randrange(1, 16))
        return f"{text}\n\n{''.join(lines)}".encode()

    def feed(data):
        assert TRUST.check(as_text(data)) == TRUST.check(note), "it proves something else"

    return Parser([note.encode()], or_bytes(spoil), feed)
