"""Finds out how much of a log the witnesses vouch for. `Verification` then checks the rows.

A cosignature shows that a checkpoint was the newest at some time. Only the witness can say that
it still is, so each witness that has a URL is asked. Asking changes nothing at the witness.
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from minutebook.connections.anchors import AnchorAway, AnchorRefused
from minutebook.connections.witness import OtherHistory, OtherSize, add_checkpoint
from minutebook.domain import errors, limits
from minutebook.store.database import Database
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.proofs.epochs import Epoch, checked_epochs
from minutebook.store.recovery.lost_events import named
from minutebook.wire import notes
from minutebook.wire.cosignatures import WitnessKey, cosignatures, with_signatures
from minutebook.wire.notes import Checkpoint
from minutebook.wire.trust import Trust, Verdict
from minutebook.wire.witness_policy import Witness

_ATTEMPTS = 4
_RECEIPTS = "SELECT checkpoint, receipt FROM anchor_receipts WHERE kind = 'witness'"
_NOT_ASKED = (
    "The witnesses were not asked for their newest checkpoint, so the log may have been cut after "
    "that time. To ask them, give their URLs."
)


class Witnessed(NamedTuple):
    verdict: Verdict
    """The log's largest checkpoint that a quorum has cosigned."""
    is_newest: bool
    """Whether a quorum has just confirmed that it has seen nothing that the log lacks."""
    caveats: list[str]


class WitnessCheck:
    def __init__(
        self, database: Database, folder: Folder, trust: Trust, given: Sequence[str]
    ) -> None:
        """`given` has the verifier's own signed notes, which a quorum must cover."""
        self._database, self._folder, self._trust = database, folder, trust
        *self._earlier, self._current = checked_epochs(database, trust)
        trust.check_origin(self._current.origin)
        self._notes: dict[Checkpoint, str] = {}
        self._needed = max((self._add(note).size for note in given), default=0)
        self._add_servers_notes()
        self._asked: set[WitnessKey] = set()
        self._confirmed: set[WitnessKey] = set()
        self._held: set[Checkpoint] = set()
        self._problems: list[str] = []
        self._losses: set[str] = set()

    async def ask_witnesses(self) -> None:
        """Raises if any witness has cosigned a history that this log does not show."""
        asked = [it for it in self._trust.policy.witnesses if it.url]
        self._asked = {it.key for it in asked}
        await asyncio.gather(*map(self._ask, asked))

    def checkpoints(self) -> list[Checkpoint]:
        """The checkpoints that the log's rows must match, for `conclude` to be true of them."""
        largest = map(self._largest_witnessed, [*self._earlier, self._current])
        return [*self._held, *(it.checkpoint for it in largest if it)]

    def conclude(self, events: int) -> Witnessed:
        policy, verdict = self._trust.policy, self._largest_witnessed(self._current)
        if verdict is None or verdict.checkpoint.size < self._needed:
            raise errors.CheckpointUntrusted(
                problem="lacks a quorum of the witnesses, and so does every later one"
            )
        is_newest = policy.is_met_by(self._confirmed)
        if not is_newest and policy.is_met_by(self._asked):
            raise errors.Unavailable(
                "Too few witnesses confirmed that the log has not been cut. "
                f"{' '.join(sorted(self._problems))} To verify without asking them, pass --offline."
            )
        caveats = [] if is_newest else [_NOT_ASKED]
        if (size := verdict.checkpoint.size) < events:
            caveats.append(f"No quorum of witnesses has cosigned {named(size + 1, events)} yet.")
        caveats += [*sorted(self._losses), *self._gaps()]
        return Witnessed(verdict, is_newest, caveats)

    def _gaps(self) -> Iterator[str]:
        """Only a checkpoint from before a restore can show that the restore changed nothing."""
        for epoch in self._earlier:
            largest = self._largest_witnessed(epoch)
            first = max(epoch.positions.start, largest.checkpoint.size + 1 if largest else 1)
            if first < epoch.positions.stop:
                yield (
                    f"The restore or recovery at position {epoch.positions.stop:,} could have "
                    f"rewritten {named(first, epoch.positions[-1])}, which no checkpoint that was "
                    "cosigned before it covers."
                )

    async def _ask(self, witness: Witness) -> None:
        try:
            if await self._is_shown(witness, self._current):
                self._confirmed.add(witness.key)
        except (AnchorAway, AnchorRefused) as error:
            return self._problems.append(f"{witness.name}: {error}")
        for epoch in self._earlier:
            with suppress(AnchorAway, AnchorRefused):  # A witness may have dropped an old origin.
                await self._is_shown(witness, epoch)

    async def _is_shown(self, witness: Witness, epoch: Epoch) -> bool:
        """Has the witness cosign again the checkpoint that it holds. False if none is found."""
        guess = next(iter(self._cosigned_by(witness, epoch) or self._of(epoch)), None)
        for _ in range(_ATTEMPTS):
            if guess is None:
                return False
            try:
                line = await add_checkpoint(witness, self._notes[guess], guess.size, [])
            except OtherHistory:
                problem = f"the witness {witness.name} has cosigned other events"
                raise errors.VerificationFailed.at(1, problem, guess.size) from None
            except OtherSize as other:
                guess = self._of_size(witness, epoch, other.size)
                continue
            self._add(note := with_signatures(self._notes[guess], line))
            if self._is_dropped(epoch, guess.size):
                self._note_loss(witness, epoch, guess.size)
            else:
                self._held.add(guess)
            age = time.time() - cosignatures(note, [witness.key])[0].time.timestamp()
            if age > limits.COSIGNATURE_SECONDS.value:
                raise AnchorAway("Its answer is dated too long ago, so it may be a replay.")
            return True
        raise AnchorAway("It cosigns new checkpoints faster than it can be asked about them.")

    def _of_size(self, witness: Witness, epoch: Epoch, size: int) -> Checkpoint | None:
        if size == 0:
            raise AnchorAway("It has cosigned no checkpoint of this origin.")
        self._add_servers_notes()  # The log may have grown since they were read.
        if found := next((it for it in self._of(epoch) if it.size == size), None):
            return found
        if epoch == self._current:
            earlier = (it.size for it in self._cosigned_by(witness, epoch) if it.size < size)
            raise errors.VerificationFailed.at(
                max(earlier, default=0) + 1,
                f"the witness {witness.name} has cosigned a checkpoint that this log lacks, so "
                "the log was cut, or others are shown a different one",
                size,
            )
        if self._is_dropped(epoch, size):
            self._note_loss(witness, epoch, size)
        return None

    def _is_dropped(self, epoch: Epoch, size: int) -> bool:
        """Whether a tree of this size has events that the restore after `epoch` gave up."""
        return epoch != self._current and size >= epoch.positions.stop

    def _note_loss(self, witness: Witness, epoch: Epoch, size: int) -> None:
        self._losses.add(
            f"The restore or recovery at position {epoch.positions.stop:,} dropped "
            f"{named(epoch.positions.stop, size)}, which {witness.name} had cosigned."
        )

    def _of(self, epoch: Epoch) -> list[Checkpoint]:
        """The known checkpoints that have the epoch's origin, largest first."""
        found = (it for it in self._notes if it.origin == epoch.origin)
        return sorted(found, key=lambda it: -it.size)

    def _cosigned_by(self, witness: Witness, epoch: Epoch) -> list[Checkpoint]:
        return [it for it in self._of(epoch) if cosignatures(self._notes[it], [witness.key])]

    def _largest_witnessed(self, epoch: Epoch) -> Verdict | None:
        kept = (it for it in self._of(epoch) if not self._is_dropped(epoch, it.size))
        verdicts = (self._trust.read(self._notes[it]) for it in kept)
        return next((it for it in verdicts if it.witnessed_at), None)

    def _add(self, note: str) -> Checkpoint:
        checkpoint = self._trust.read(note).checkpoint
        known = self._notes.get(checkpoint, note)
        if notes.split_note(known)[0] == notes.split_note(note)[0]:
            found = cosignatures(known, [it.key for it in self._trust.policy.witnesses])
            found += cosignatures(note, [it.key for it in self._trust.policy.witnesses])
            lines = "".join(str(it.signature) for it in sorted(found, key=lambda it: it.time))
            self._notes[checkpoint] = with_signatures(known, lines)
        return checkpoint

    def _add_servers_notes(self) -> None:
        """A note that is not valid is skipped, since whoever spoiled it could have removed it."""
        found = []
        with suppress(PermissionError):  # An auditor may have only the database.
            found = [note for _, note in self._folder.notes()]
        with self._database.peek() as tx:
            found += [note for (note,) in tx.execute("SELECT checkpoint FROM signer") if note]
            if self._database.has_table(tx, "anchor_receipts"):
                rows = tx.execute(_RECEIPTS).fetchall()
                found += [note + line.decode(errors="replace") for note, line in rows]
        for note in found:
            with suppress(errors.CheckpointUntrusted):
                self._add(note)
