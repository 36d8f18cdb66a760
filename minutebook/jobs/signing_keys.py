"""Finds the key that signs the log now, and hands over to the next. The signer's lock is held."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.store.database import Holding
from minutebook.store.keys.sealing import KEY_BYTES
from minutebook.store.keys.signing_file import Contents, SigningKeyFile
from minutebook.store.log.event_log import Log
from minutebook.store.proofs import handovers
from minutebook.wire.notes import Handover, PublicKey, SigningKey, handovers_in, keys_in_force


class CurrentKey(NamedTuple):
    key: SigningKey
    handovers: Sequence[Handover]
    """The handovers that lead from the log's first key to this one."""
    unrecorded: Sequence[Handover] = ()
    """Those of them that the log has lost in a restore."""

    @property
    def first(self) -> PublicKey:
        return self.handovers[0].old if self.handovers else self.key.public

    @property
    def public_keys(self) -> list[PublicKey]:
        return keys_in_force([self.first], self.handovers)

    def sign(self, text: str) -> str:
        return self.key.sign(text) + "".join(handover.line for handover in self.handovers)


class SigningKeys:
    def __init__(self, file: SigningKeyFile, log: Log, operator: Callable[[], Caller]) -> None:
        self._file = file
        self._log = log
        self._operator = operator

    def create(self) -> None:
        """Make the log's first key, unless the operator has supplied one."""
        if not self._file.path.exists():
            self._file.write(Contents([secrets.token_bytes(KEY_BYTES)]))

    def current(self, name: str, first: str | None, notes: Iterable[str]) -> CurrentKey:
        """The key at the end of the handovers from `first`, the key that first signed this log."""
        held, recorded = self._file.read(), handovers.recorded(self._log.database)
        keys = [SigningKey(name, seed) for seed in held.seeds]
        # The log comes last, since it is the easiest to change and to roll back.
        found = [*held.handovers, *(it for note in notes for it in handovers_in(note)), *recorded]
        found = [it for it in found if it.old.name == name]
        wanted = first or str(found[0].old if found else keys[0].public)
        chain: list[Handover] = []
        for handover in found:
            if str(handover.old) == wanted and all(handover.new != it.old for it in chain):
                chain.append(handover)
                wanted = str(handover.new)
        for key in keys:
            if str(key.public) == wanted:
                return CurrentKey(key, chain, [it for it in chain if it not in recorded])
        if any(key.public == it.old for key in keys for it in chain):
            problem = f"at {self._file.path} is retired, and the log is now signed by {wanted}"
            raise errors.SigningKeyUnavailable(problem=problem)
        raise errors.SigningKeyUnavailable(problem="is not the one that signs this log")

    def record(self, handover: Handover) -> None:
        handovers.record(self._log, self._operator(), handover.note)

    def hand_over(self, current: CurrentKey, last_size: int, holding: Holding) -> Handover:
        """Retire the current key. Recording the handover is the one step that does so.

        The new key is saved before that. After a crash it is an unused line of the key file, like
        one that the operator has added, and the next attempt takes it.
        """
        limits.KEY_HANDOVERS.check(len(current.handovers) + 1)
        if not self._unused(current):
            held = self._file.read()
            try:
                self._file.write(held._replace(seeds=[*held.seeds, secrets.token_bytes(KEY_BYTES)]))
            except OSError as error:
                raise errors.Misconfigured(
                    f"{self._file.path} cannot be replaced ({error.strerror}). Add a line with a "
                    "new key to it, as 'openssl rand -hex 32' prints one, and run this again."
                ) from None
        successor = SigningKey(current.first.name, self._unused(current)[0])
        handover = current.key.hand_over(successor, last_size)
        holding()
        self.record(handover)
        return handover

    def remove_retired(self, current: CurrentKey) -> bool:
        """Leave only the keys that may still sign in the file. False if that is not possible."""
        retired, name = {it.old for it in current.handovers}, current.first.name
        with suppress(OSError, errors.MasterKeyUnavailable):
            seeds = self._file.read().seeds
            kept = [seed for seed in seeds if SigningKey(name, seed).public not in retired]
            self._file.write(Contents(kept, current.handovers))
            return True
        return False

    def _unused(self, current: CurrentKey) -> list[bytes]:
        used, name = {it.raw for it in current.public_keys}, current.first.name
        return [it for it in self._file.read().seeds if SigningKey(name, it).public.raw not in used]
