"""Signs checkpoints of the log. It never signs a checkpoint that contradicts an earlier one."""

import logging
import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice

from minutebook.domain import errors, limits
from minutebook.domain.failures import as_coded_error, failure_log_fields, from_os_error
from minutebook.store.database import Database, Holding
from minutebook.store.proofs import checkpoints
from minutebook.store.proofs.checkpoints import Folder, SignerState
from minutebook.store.proofs.leaf_check import LeafChecker
from minutebook.store.proofs.log_verification import Verification
from minutebook.store.proofs.tree import NewNodes, Tree
from minutebook.wire import merkle, notes
from minutebook.wire.notes import Checkpoint, PublicKey, SigningKey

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
        seed: Callable[[bool], bytes],
        before_publishing: Callable[[], object] = lambda: None,
    ) -> None:
        """`seed(may_create)` returns the private key. It may create a key only if `may_create`."""
        self._before_publishing = before_publishing
        self.latest: str | None = None
        self.failure: errors.MinutebookError | None = None
        self._database = database
        self._folder = folder
        self._seed = seed
        self._stop = threading.Event()
        self._suspicious = False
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
        try:
            state = self._take_turn()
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
        return state

    def _take_turn(self) -> SignerState:
        deadline = time.monotonic() + limits.LOCK_SECONDS.value
        while True:
            with self._database.sole("signer") as holding:
                if holding:
                    return self._round(holding)
            if time.monotonic() > deadline or self._stop.wait(_LOCK_POLL_SECONDS):
                raise errors.Overloaded

    def _round(self, holding: Holding) -> SignerState:
        before = checkpoints.posted(self._database)
        self._suspicious |= bool(before and before.refusal)
        try:
            key = self._key(before)
            earlier = self._earlier(key.public, before)
            checkpoint = self._next_checkpoint(earlier, holding)
        except (errors.VerificationFailed, errors.CheckpointUntrusted) as error:
            self._suspicious = True
            refusal = errors.SigningRefused(problem=error, **_range(error))
            if before:
                checkpoints.post(self._database, before._replace(refusal=str(refusal)))
            raise refusal from error
        self._before_publishing()  # The ledger must have every signed withdrawal.
        holding()
        # Ed25519 is deterministic, so a log that has not grown gets the same note again.
        state = SignerState(str(key.public), note := key.sign(checkpoint.text))
        self._folder.add(checkpoint.size, note, state.public_key)
        if state != before:
            checkpoints.post(self._database, state)
        self.latest, self._suspicious = note, False
        return state

    def _key(self, before: SignerState | None) -> SigningKey:
        """Load the signing key. It must be the key that first signed for this log."""
        known = {text for text in (self._folder.public_key(), before and before.public_key) if text}
        unsigned = not (known or self.latest or self._folder.files())
        first_epoch = self._database.rows("SELECT epoch FROM epochs WHERE number = 1")
        name = notes.key_name(first_epoch[0][0] if first_epoch else "")
        key = SigningKey(name, self._seed(unsigned))
        for text in known:
            if not text.startswith(f"{name}+"):
                raise errors.CheckpointUntrusted(problem="that was signed last is of another log")
            if text != str(key.public):
                raise errors.SigningKeyUnavailable(problem="is not the one that signs this log")
        if before is None:
            checkpoints.post(self._database, SignerState(str(key.public)))
        return key

    def _earlier(self, key: PublicKey, before: SignerState | None) -> list[Checkpoint]:
        """The last checkpoint in memory, in the folder and in the database, largest first.

        All three are read because any of them may have been rolled back.
        """
        in_folder = [note for _, note in islice(self._folder.notes(), 1)]
        found = {Checkpoint.verified(note, [key]) for note in [self.latest, *in_folder] if note}
        try:
            found |= {Checkpoint.verified(before.note, [key])} if before and before.note else set()
        except errors.CheckpointUntrusted:
            # Ignore a corrupt stored checkpoint: whoever can corrupt it can also delete it, and
            # refusing would stop signing permanently.
            _logger.warning("stored_checkpoint_untrusted")
        return sorted(found, key=lambda checkpoint: -checkpoint.size)

    def _next_checkpoint(self, earlier: list[Checkpoint], holding: Holding) -> Checkpoint:
        with self._database.connection() as tx:
            log, nodes = LeafChecker(tx), NewNodes(self._database)
            origins = list(notes.origins(log.epochs))
            tree = None
            if not self._suspicious and all(each.origin in origins for each in earlier):
                with suppress(errors.StoreCorrupt):
                    tree = self._resumed(log, earlier, holding)
            if tree is None:
                # Either the log or just the cached hashes are wrong. Verify every row to find out.
                for _ in Verification(self._database, earlier).run():
                    self._check_may_continue(holding)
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

    def _check_may_continue(self, holding: Holding) -> None:
        if self._stop.is_set():
            raise errors.Unavailable
        holding()


def _range(error: errors.MinutebookError) -> dict[str, str]:
    return {name: error.details[name] for name in ("first", "last") if name in error.details}
