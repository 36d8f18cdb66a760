"""A file of master keys, one per line in hexadecimal. Only the first wraps new keys."""

import secrets
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from minutebook.domain.errors import MasterKeyUnavailable
from minutebook.store.durable_files import write_durably
from minutebook.store.keys.key_provider import require_provider
from minutebook.store.keys.sealing import KEY_BYTES, Key, MasterKey, WrappedKey


class MasterKeyFile:
    """Rereads the file when it changes, so a rotation needs no restart."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reading = threading.Lock()
        self._stamp: object = None
        self._secrets: list[bytes] = []
        self._keys: list[MasterKey] = []
        self._current()

    @property
    def ids(self) -> list[str]:
        return [key.id for key in self._current()]

    def wrap(self, key: Key) -> WrappedKey:
        return self._current()[0].wrap(key)

    def unwrap(self, wrapped: WrappedKey) -> Key:
        require_provider(wrapped.master_id, "")
        for master in self._current():
            if master.id == wrapped.master_id:
                return master.unwrap(wrapped)
        problem = f"{wrapped.master_id}, which wraps keys in this store, is not in {self._path}"
        raise MasterKeyUnavailable(problem=problem)

    def add_first(self) -> None:
        self._current()
        self._write([secrets.token_bytes(KEY_BYTES), *self._secrets])

    def remove(self, ids: Collection[str]) -> None:
        self._current()
        self._write([secret for secret in self._secrets if MasterKey(secret).id not in ids])

    def _write(self, keys: list[bytes]) -> None:
        write_durably(self._path.resolve(), "".join(key.hex() + "\n" for key in keys), mode=0o600)

    def _current(self) -> list[MasterKey]:
        """Return the file's keys, or the last good ones if it is now missing or half written."""
        with self._reading:
            with suppress(*[OSError] * bool(self._keys), ValueError):
                status = self._path.stat()
                if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._stamp:
                    found = [bytes.fromhex(x) for x in self._path.read_text("utf-8-sig").split()]
                    if {len(secret) for secret in found} == {KEY_BYTES}:
                        self._secrets, self._stamp = found, stamp
                        self._keys = list(map(MasterKey, found))
            if not self._keys:
                problem = f"at {self._path} is not 64 hexadecimal digits"
                raise MasterKeyUnavailable(problem=problem)
            return self._keys
