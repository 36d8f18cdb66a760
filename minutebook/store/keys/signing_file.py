"""The signing key's file. Each line is a key in hexadecimal, a wrapped key or a handover."""

import os
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from minutebook.domain import errors
from minutebook.store.durable_files import write_durably
from minutebook.store.keys.key_provider import ProvidedKeys, provider_of
from minutebook.store.keys.sealing import KEY_BYTES, Key, WrappedKey
from minutebook.wire.notes import Handover, handovers_in


class Contents(NamedTuple):
    seeds: Sequence[bytes]
    """The private keys. The handovers decide which of them signs."""
    handovers: Sequence[Handover] = ()
    """They let the key continue a log that was restored from before its rotation."""


class SigningKeyFile:
    """Reads the file each time, so a rotation needs no restart."""

    def __init__(
        self, path: Path, provider_name: str, provider: Callable[[str], ProvidedKeys]
    ) -> None:
        """Keys are written wrapped by the key provider `provider_name`, or in clear if it is ""."""
        self.path = path
        self._provider_name = provider_name
        self._provider = provider
        self._unwrapped: dict[str, bytes] = {}
        """Each wrapped line's key, so that signing goes on during an outage of the provider."""

    def read(self) -> Contents:
        if not self.path.exists():
            raise errors.SigningKeyUnavailable(problem=f"is not at {self.path}")
        with suppress(ValueError, errors.CheckpointUntrusted):
            lines = [line.strip() for line in self.path.read_text("utf-8-sig").splitlines()]
            keys = [line for line in lines if not line.startswith("—")]
            wrapped = [line for line in keys if "#" in line]
            plain = bytes.fromhex("".join(line for line in keys if "#" not in line))
            self._unwrapped = {it: self._unwrapped.get(it) or self._unwrap(it) for it in wrapped}
            seeds = [plain[at : at + KEY_BYTES] for at in range(0, len(plain), KEY_BYTES)]
            if (seeds or wrapped) and not len(plain) % KEY_BYTES:
                return Contents([*seeds, *self._unwrapped.values()], handovers_in("\n".join(lines)))
        raise errors.SigningKeyUnavailable(
            problem=f"at {self.path} is not 64 hexadecimal digits, or has a damaged line"
        )

    def write(self, contents: Contents) -> None:
        """Replace the file atomically, keeping its owner and mode so that servers can read it."""
        keys = [self._wrap(it) if self._provider_name else it.hex() for it in contents.seeds]
        text = "".join([*(key + "\n" for key in keys), *(it.line for it in contents.handovers)])
        path = self.path.resolve()
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        before = path.stat() if path.exists() else None
        write_durably(path, text, mode=before.st_mode & 0o777 if before else 0o600)
        if before:
            with suppress(PermissionError):
                os.chown(path, before.st_uid, before.st_gid)

    def _wrap(self, seed: bytes) -> str:
        provider = self._provider(self._provider_name)
        wrapped = provider.wrap(Key(Key.generate().id, seed))
        provider.unwrap(wrapped)  # The line will be the only copy, so it must be readable.
        return f"{wrapped.key_id} {wrapped.master_id} {b64encode(wrapped.wrapped).decode()}"

    def _unwrap(self, line: str) -> bytes:
        key_id, master_id, wrapped = line.split()
        if not (name := provider_of(master_id)):
            raise ValueError("the line names no key provider")
        provider = self._provider(name)
        return provider.unwrap(WrappedKey(key_id, master_id, b64decode(wrapped))).secret
