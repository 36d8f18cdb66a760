"""The conformance suite for a `KeyProvider`. It makes about 60 calls, and touches no store."""

import base64
import os
import uuid
from collections.abc import Callable

from minutebook.store.keys.key_provider import KeyProvider, KeyRefused, ProvidedKeys
from minutebook.store.keys.sealing import Key
from minutebook.testing.rules import Unmet, at_once, require, rule

_THREADS, _KEYS_EACH = 8, 3


def check_key_provider(make: Callable[[], KeyProvider]) -> None:
    """Checks a provider, or raises `RuleBroken`. Each call of `make` simulates a new process."""
    with rule("round_trip"):
        provider, key = make(), Key.generate()
        # Call it directly first: `ProvidedKeys` would hide the provider's own exception.
        master_id, wrapped = provider.wrap(key.secret, key.id)
        opened = provider.unwrap(master_id, wrapped, key.id)
        require(opened == key.secret, "unwrap did not return what wrap was given.")
    with rule("secrecy"):
        require(
            not _shows(key.secret, master_id.encode() + wrapped),
            "wrap's result reveals the secret.",
        )
    with rule("limits"):
        guarded = ProvidedKeys("under test", provider)
        guarded.unwrap(guarded.wrap(Key.generate()))
    with rule("stable_id"):
        again, _ = provider.wrap(os.urandom(len(key.secret)), str(uuid.uuid4()))
        require(again == master_id, "The master key's id changed between two calls.")
    with rule("context"):
        _refuses(provider, master_id, wrapped, str(uuid.uuid4()), "under another context")
    with rule("integrity"):
        middle = len(wrapped) // 2
        changed = wrapped[:middle] + bytes([wrapped[middle] ^ 1]) + wrapped[middle + 1 :]
        _refuses(provider, master_id, changed, key.id, "with one bit changed")
        _refuses(provider, master_id, wrapped[:middle], key.id, "that was cut short")
    with rule("unknown_master"):
        _refuses(provider, f"{master_id}-unknown", wrapped, key.id, "under an unknown master key")
    with rule("restart"):
        other = make()
        opened = other.unwrap(master_id, wrapped, key.id)
        require(opened == key.secret, "A second instance unwrapped a different secret.")
        again, _ = other.wrap(key.secret, key.id)
        require(again == master_id, "A second instance wrapped under another master key id.")
    with rule("threads"):
        at_once(_THREADS, lambda _: _round_trips(guarded))


def _round_trips(guarded: ProvidedKeys) -> None:
    for wrapped in [guarded.wrap(Key.generate()) for _ in range(_KEYS_EACH)]:
        guarded.unwrap(wrapped)


def _shows(secret: bytes, stored: bytes) -> bool:
    forms = [secret, secret.hex().encode(), secret.hex().upper().encode()]
    # Base64 encodes the same bytes in three ways, depending on their alignment.
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        forms += [encode(secret[skip : skip + 30]) for skip in range(3)]
    return any(form in stored for form in forms)


def _refuses(provider: KeyProvider, master_id: str, wrapped: bytes, context: str, how: str) -> None:
    try:
        provider.unwrap(master_id, wrapped, context)
    except KeyRefused:
        return
    except Exception as error:
        raise Unmet(
            f"For a key {how}, unwrap raised {type(error).__name__}, which would be retried as an "
            "outage. Raise KeyRefused."
        ) from error
    raise Unmet(f"unwrap accepted a key {how}.")
