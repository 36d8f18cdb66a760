"""Signs checkpoints of the log. It never signs a checkpoint that contradicts an earlier one."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

from minutebook.domain import errors, limits
from minutebook.domain.failures import as_coded_error, failure_log_fields, from_os_error
from minutebook.jobs.signing_keys import CurrentKey, SigningKeys
from minutebook.store.database import Database, Holding
from minutebook.store.proofs import checkpoints, refusals
from minutebook.store.proofs.checkpoints import Folder, SignerState
from minutebook.store.proofs.leaf_check import LeafChecker
from minutebook.store.proofs.log_verification import Verification
from minutebook.store.proofs.tree import NewNodes, Tree
from minutebook.wire import merkle, notes
from minutebook.wire.notes import Checkpoint, Handover, PublicKey

T = TypeVar("T")

_FIRST_AFTER_SECONDS = 10
_LOCK_POLL_SECONDS = 0.05
_logger = logging.getLogger("minutebook")


class Signer:
    """Signs checkpoints in rounds. Several signers may share a log; a lock serialises rounds.

    A round starts from stored hashes that match the last signed root, and extends the tree with
    leaves recomputed from the new rows. That would miss a change to an old row, so each round also
    rehashes one range of old rows. After any mismatch, nothing is signed until the whole log
    verifies.
    """

    def __init__(
        self,
        database: Database,
        folder: Folder,
        keys: SigningKeys,
        *,
        before_publishing: Callable[[], object],
        end_refusal: Callable[[errors.SigningRefused], object],
    ) -> None:
        self._before_publishing = before_publishing
        self._end_refusal = end_refusal
        self.latest: str | None = None
        self.failure: errors.MinutebookError | None = None
        self._database = database
        self._folder = folder
        self._keys = keys
        self._stop = threading.Event()
        self._refusal: errors.SigningRefused | None = None
        self._rehashed: list[range] = []
        # Which range of old rows to recheck next. It starts at random, so restarts cover different
        # rows. If it were stored, an attacker could steer it away from an altered row.
        self._stretch = random.SystemRandom().getrandbits(48)

    def run(self, every_seconds: float, stop: threading.Event) -> None:
        self._stop, pause = stop, min(every_seconds, _FIRST_AFTER_SECONDS)
        while not stop.wait(pause):
            with suppress(errors.MinutebookError):  # `sign` has logged the error and set `failure`.
                self.sign()
            pause = every_seconds

    def sign(self) -> SignerState:
        """Sign everything committed so far. The checkpoint is saved before anyone can see it."""
        return self._attempt(self._round)[0]

    def rotate(self) -> tuple[Handover, bool]:
        """Hand over to a new key. Also returns whether the old one has left the key file."""
        return self._attempt(self._rotation)

    def _attempt(self, work: Callable[[Holding], T]) -> T:
        try:
            result = self._take_turn(work)
        except errors.Overloaded:
            raise
        except Exception as error:
            failure = as_coded_error(error)
            if isinstance(error, OSError):
                failure = from_os_error(error)
            if not self._stop.is_set():
                self.failure, refused = failure, isinstance(failure, errors.SigningRefused)
                said = {"code": failure.code, "reason": str(failure), **failure_log_fields(error)}
                _logger.error("signing_refused" if refused else "signing_failed", extra=said)
            if failure is error:
                raise
            raise failure from error
        self.failure = None
        return result

    def _take_turn(self, work: Callable[[Holding], T]) -> T:
        deadline = time.monotonic() + limits.LOCK_SECONDS.value
        while True:
            with self._database.sole("signer") as holding:
                if holding:
                    return work(holding)
            if time.monotonic() > deadline or self._stop.wait(_LOCK_POLL_SECONDS):
                raise errors.Overloaded

    def _rotation(self, holding: Holding) -> tuple[Handover, bool]:
        """The old key signs all that there is, and the new key's first tree has the handover."""
        state, old = self._round(holding)
        handover = self._keys.hand_over(old, notes.size_in(state.note or ""), holding)
        _, new = self._round(holding)
        return handover, self._keys.remove_retired(new)

    def _round(self, holding: Holding) -> tuple[SignerState, CurrentKey]:
        before, self._rehashed = checkpoints.posted(self._database), []
        self._refusal = refusals.standing(self._database, self._folder) or self._refusal
        first_epoch = self._database.rows("SELECT epoch FROM epochs WHERE number = 1")
        name = notes.key_name(first_epoch[0][0] if first_epoch else "")
        in_folder = [note for _, note in islice(self._folder.notes(), 1)]
        own_notes = [note for note in [self.latest, *in_folder] if note]
        try:
            key = self._key(name, own_notes, before)
            earlier = _earlier(key.public_keys, own_notes, before)
            checkpoint = self._next_checkpoint(earlier, holding)
        except (errors.VerificationFailed, errors.CheckpointUntrusted) as error:
            self._refusal = refusal = refusals.because_of(error)
            self._keep(refusal, name, before)
            raise refusal from error
        for handover in key.unrecorded:
            self._keys.record(handover)
        self._before_publishing()  # The ledger must have every signed withdrawal.
        holding()
        # Ed25519 is deterministic, so a log that has not grown gets the same note again.
        state = SignerState(str(key.first), note := key.sign(checkpoint.text))
        self._folder.add(checkpoint.size, note, state.public_key)
        if state != before:
            checkpoints.post(self._database, state)
        if self._refusal:
            self._end_refusal(self._refusal)
        self.latest, self._refusal = note, None
        return state._replace(rehashed=_merged(self._rehashed)), key

    def _keep(self, refusal: errors.SigningRefused, name: str, before: SignerState | None) -> None:
        """Tell every process of a refusal, unless this one has only been given the wrong folder."""
        of_folder = self._folder.public_key()
        if of_folder is None or of_folder.startswith(f"{name}+"):
            refusals.keep(self._database, self._folder, refusal)
        elif before and not before.public_key.startswith(f"{name}+"):
            refusals.keep(self._database, None, refusal)

    def _key(self, name: str, own_notes: list[str], before: SignerState | None) -> CurrentKey:
        """Load the signing key. It must be the log's first key, or the successor of that."""
        known = {text for text in (self._folder.public_key(), before and before.public_key) if text}
        if not all(text.startswith(f"{name}+") for text in known):
            raise errors.CheckpointUntrusted(problem="that was signed last is of another log")
        if len(known) > 1:
            raise errors.CheckpointUntrusted(problem="folder and the database name different keys")
        if not (known or own_notes):
            self._keys.create()
        key = self._keys.current(name, min(known, default=None), own_notes)
        if before is None:
            checkpoints.post(self._database, SignerState(str(key.first)))
        return key

    def _next_checkpoint(self, earlier: list[Checkpoint], holding: Holding) -> Checkpoint:
        with self._database.connection() as tx:
            go_on = partial(self._check_may_continue, holding)
            log, nodes = LeafChecker(tx, go_on), NewNodes(self._database)
            origins = list(notes.origins(log.epochs))
            tree = None
            if not self._refusal and all(each.origin in origins for each in earlier):
                with suppress(errors.StoreCorrupt):
                    tree = self._resumed(log, earlier, holding)
            if tree is None:
                # Either the log or just the cached hashes are wrong. Verify every row to find out.
                for _ in Verification(self._database, earlier, go_on).run():
                    go_on()
                tree = merkle.Frontier()
            # Compare the roots again, since rows could have changed after the verification.
            for signed in [each for each in reversed(earlier) if each.size > tree.size]:
                self._extend(tree, log, signed.size, nodes, holding)
                if tree.root != signed.root:
                    raise errors.VerificationFailed.at(1, "the events have changed", signed.size)
            self._extend(tree, log, log.head, nodes, holding)
        return Checkpoint(origins[-1], tree.size, tree.root)

    def _resumed(
        self, log: LeafChecker, earlier: list[Checkpoint], holding: Holding
    ) -> merkle.Frontier | None:
        """Load the last signed tree, or None if the stored hashes or rechecked rows differ."""
        if not earlier or not earlier[0].size:
            return merkle.Frontier()
        last, stored, nodes = earlier[0], Tree(self._database), NewNodes(self._database)
        length = limits.RECHECK_EVENTS.value
        self._stretch += 1
        start = self._stretch % -(-last.size // length) * length
        stretch = stored.frontier(start)
        for leaves in self._pages(log, start, min(start + length, last.size), holding):
            stretch.extend(leaves, nodes.add)
        for root, size in [(stretch.root, stretch.size), *((c.root, c.size) for c in earlier[1:])]:
            proof = stored.consistency(size, last.size) if size else []
            if size and not merkle.extends(last.root, last.size, root, size, proof):
                return None
        nodes.save()
        tree = Tree(self._database).frontier(last.size)
        return tree if tree.root == last.root and log.head >= last.size else None

    def _extend(
        self,
        tree: merkle.Frontier,
        log: LeafChecker,
        through: int,
        nodes: NewNodes,
        holding: Holding,
    ) -> None:
        for leaves in self._pages(log, tree.size, through, holding):
            tree.extend(leaves, nodes.add)
            nodes.save()

    def _pages(
        self, log: LeafChecker, after: int, through: int, holding: Holding
    ) -> Iterator[list[bytes]]:
        for leaves in log.pages(after, through):
            self._check_may_continue(holding)
            yield leaves
        self._rehashed.append(range(after + 1, through + 1))

    def _check_may_continue(self, holding: Holding) -> None:
        if self._stop.is_set():
            raise errors.Unavailable
        holding()


def _earlier(
    keys: list[PublicKey], own_notes: list[str], before: SignerState | None
) -> list[Checkpoint]:
    """The last checkpoint in memory, in the folder and in the database, largest first.

    All three are read because any of them may have been rolled back.
    """
    found = {Checkpoint.verified(note, keys) for note in own_notes}
    try:
        found |= {Checkpoint.verified(before.note, keys)} if before and before.note else set()
    except errors.CheckpointUntrusted:
        # Ignore a corrupt stored checkpoint: whoever can corrupt it can also delete it, and
        # refusing would stop signing permanently.
        _logger.warning("stored_checkpoint_untrusted")
    return sorted(found, key=lambda checkpoint: -checkpoint.size)


def _merged(spans: list[range]) -> tuple[range, ...]:
    merged: list[range] = []
    for span in sorted(filter(None, spans), key=lambda it: it.start):
        if merged and span.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, span.stop))
        else:
            merged.append(span)
    return tuple(merged)
