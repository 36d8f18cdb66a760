"""A witness as an anchor: it is shown that each checkpoint continues the last one it cosigned."""

from asyncio import to_thread

from minutebook.api.anchors import AnchorKind
from minutebook.connections.anchors import AnchorAway, AnchorRefused
from minutebook.connections.witness import OtherSize, add_checkpoint
from minutebook.domain import limits
from minutebook.store.database import Database
from minutebook.store.proofs import checkpoints
from minutebook.store.proofs.checkpoints import Folder
from minutebook.store.proofs.tree import Tree
from minutebook.wire.notes import Checkpoint
from minutebook.wire.witness_policy import Witness

_ATTEMPTS = 3


class WitnessAnchor:
    kind: AnchorKind = "witness"

    def __init__(self, witness: Witness, database: Database, folder: Folder) -> None:
        self.name = witness.name
        # A recent cosignature shows an auditor that an idle log has not been cut.
        self.repeat_seconds: float | None = limits.COSIGNATURE_SECONDS.value
        self._witness = witness
        self._database = database
        self._folder = folder
        self._size = 0
        """The size that the witness is thought to have. It corrects a wrong guess."""

    async def send(self, note: str, checkpoint: Checkpoint) -> bytes:
        size = checkpoint.size
        for _ in range(_ATTEMPTS):
            old = min(self._size, size)
            proof = await to_thread(Tree(self._database).consistency, old, size) if old else []
            try:
                line = await add_checkpoint(self._witness, note, old, proof)
            except OtherSize as other:
                self._size = other.size
                if other.size > size:
                    break
            else:
                self._size = size
                await to_thread(self._folder.add_signature, size, note, line)
                return line.encode()
        signer = await to_thread(checkpoints.posted, self._database)
        if self._size > size and signer and signer.note == note:
            raise AnchorRefused(
                f"It has cosigned {self._size:,} events, but the newest checkpoint covers only "
                f"{size:,}, so this log was cut, or another log uses its origin and key."
            )
        raise AnchorAway("Another process was sending it a checkpoint at the same time.")
