"""Checks the whole log against checkpoints, trusting no stored hash and needing no key."""

from collections.abc import Callable, Generator, Iterable

from minutebook.domain.errors import VerificationFailed
from minutebook.store.database import Database, Transaction
from minutebook.store.proofs.leaf_check import LeafChecker
from minutebook.wire import merkle, notes
from minutebook.wire.notes import Checkpoint


class Verification:
    """Verifies a log. Load the checkpoints first, so that none is newer than the log it reads."""

    def __init__(
        self,
        database: Database,
        checkpoints: Iterable[Checkpoint],
        on_blob: Callable[[], object] = lambda: None,
        *,
        sizes: Iterable[int] = (),
        servers_own: Iterable[Checkpoint] = (),
    ) -> None:
        """`servers_own` are the checkpoints that whoever changed the log could have signed anew.

        If any other checkpoint fails, they do not narrow the range of positions that is reported.
        """
        self._servers_own, self._vouched = set(servers_own), 0
        self.checkpoints = sorted(set(checkpoints), key=lambda checkpoint: checkpoint.size)
        self.tree = merkle.Frontier()
        self.signed = 0
        """The position up to which the checkpoints have been found to match."""
        self.epochs = 0
        self.erased = 0
        self.last_erasure = 0
        self.unchecked_blobs = 0
        """The number of blobs that the tree does not cover, since they were stored in format 1."""
        self.roots: dict[int, bytes] = {}
        """The tree's root at each of `sizes` that the log reaches."""
        self._sizes = sorted({size for size in sizes if size >= 0}, reverse=True)
        self._database = database
        self._on_blob = on_blob

    def run(self) -> Generator[tuple[int, int], None, None]:
        """Yield (events checked, total events), and raise at the first mismatch."""
        with self._database.peek() as tx:
            log = LeafChecker(tx, self._on_blob)
            origins = notes.origins(log.epochs)
            for checkpoint in self.checkpoints:
                yield from self._advance(log, min(checkpoint.size, log.head))
                self._compare(tx, checkpoint, origins)
            # An erasure during the check is recorded past the head, so verify up to that event too.
            while self.tree.size < (end := max(log.head, log.last_account)):
                yield from self._advance(log, end)
            self.erased, self.last_erasure = log.erased, log.last_account
            self.epochs, self.unchecked_blobs = len(log.epochs), len(log.blobs.uncovered)

    def _advance(self, log: LeafChecker, through: int) -> Generator[tuple[int, int], None, None]:
        for leaves in log.pages(self.tree.size, through):
            start = self.tree.size
            while self._sizes and self._sizes[-1] <= start + len(leaves):
                self.tree.extend(leaves[self.tree.size - start : self._sizes.pop() - start])
                self.roots[self.tree.size] = self.tree.root
            self.tree.extend(leaves[self.tree.size - start :])
            yield self.tree.size, max(log.head, through)

    def _compare(self, tx: Transaction, checkpoint: Checkpoint, origins: dict[str, int]) -> None:
        size, fail = checkpoint.size, VerificationFailed.at
        if checkpoint.origin not in origins:
            raise fail(
                1, "the checkpoint is of another log, or of an epoch that this log lacks", size
            )
        if (self.tree.size, self.tree.root) != (size, checkpoint.root):
            sql = "SELECT min(position) FROM events WHERE epoch_number > ?"
            [(restored,)] = tx.execute(sql, [origins[checkpoint.origin]]).fetchall()
            if restored and restored <= size:
                problem = "a restore lost these events, so the checkpoint cannot prove earlier ones"
                raise fail(restored, problem, size)
        if self.tree.size < size:
            problem = "a checkpoint covers events that the log has lost"
            raise fail(self.tree.size + 1, problem, size)
        is_own = checkpoint in self._servers_own
        if self.tree.root != checkpoint.root:
            problem = "the events are not those that the checkpoint was signed for"
            raise fail(min((self.signed if is_own else self._vouched) + 1, size), problem, size)
        self.signed, self._vouched = size, self._vouched if is_own else size
