import base64
import time
import uuid

import pytest

from minutebook.plugins import KeyRefused
from minutebook.testing import RuleBroken, check_key_provider
from tests.keys.vault import PASSWORD, Vault


class Down(Vault):
    def wrap(self, secret, context):
        raise ConnectionError(PASSWORD)


class Encoding(Vault):
    def wrap(self, secret, context):
        return "k", base64.b64encode(b"v" + secret)

    def unwrap(self, master_id, wrapped, context):
        return base64.b64decode(wrapped)[1:]


class Wordy(Vault):
    def wrap(self, secret, context):
        self.tell(current="my key")
        return super().wrap(secret, context)


class Restless(Vault):
    def wrap(self, secret, context):
        self.tell(current=uuid.uuid4())
        return super().wrap(secret, context)


class Unbound(Vault):
    def wrap(self, secret, context):
        return super().wrap(secret, "")

    def unwrap(self, master_id, wrapped, context):
        return super().unwrap(master_id, wrapped, "")


class Vague(Vault):
    def unwrap(self, master_id, wrapped, context):
        try:
            return super().unwrap(master_id, wrapped, context)
        except KeyRefused:
            raise ValueError(PASSWORD) from None


class Trusting(Vault):
    def unwrap(self, master_id, wrapped, context):
        self.known = getattr(self, "known", {})
        if context not in self.known:
            self.known[context] = super().unwrap(master_id, wrapped, context)
        return self.known[context]


class Careless(Vault):
    def unwrap(self, master_id, wrapped, context):
        return super().unwrap("k1", wrapped, context)


class Forgetful(Vault):
    def __init__(self, folder):
        super().__init__(folder / uuid.uuid4().hex)


class Racy(Vault):
    def wrap(self, secret, context):
        self.secret = secret
        time.sleep(0.02)
        return super().wrap(self.secret, context)


def test_a_sound_provider_conforms(tmp_path):
    check_key_provider(lambda: Vault(tmp_path))


@pytest.mark.parametrize(
    ("kind", "rule"),
    [
        (Down, "round_trip"),
        (Encoding, "secrecy"),
        (Wordy, "limits"),
        (Restless, "stable_id"),
        (Unbound, "context"),
        (Vague, "context"),
        (Trusting, "integrity"),
        (Careless, "unknown_master"),
        (Forgetful, "restart"),
        (Racy, "threads"),
    ],
)
def test_a_fault_breaks_its_rule(tmp_path, kind, rule):
    with pytest.raises(RuleBroken) as broken:
        check_key_provider(lambda: kind(tmp_path))
    assert broken.value.rule == rule
    assert PASSWORD not in str(broken.value)
