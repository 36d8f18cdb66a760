"""Serves signed checkpoints and Merkle proofs, and verifies the log."""

import asyncio
from asyncio import to_thread
from base64 import b64encode
from collections import deque
from collections.abc import Awaitable, Callable

from minutebook.api import audit as p
from minutebook.dispatch.anchor_wait import wait_for_anchors
from minutebook.domain import errors, limits
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import Row
from minutebook.store.proofs import anchors, checkpoints, refusals, timestamps
from minutebook.store.proofs.checkpoints import Folder, SignerState
from minutebook.store.proofs.log_verification import Verification
from minutebook.store.proofs.tree import Tree
from minutebook.wire.notes import Checkpoint, PublicKey


class Proofs:
    """Serves proofs. Without `sign`, it uses the latest checkpoint that another process signed."""

    def __init__(
        self,
        log: Log,
        sign: Callable[[], SignerState] | None = None,
        wake_anchors: Callable[[], Awaitable[list[str]]] | None = None,
        *,
        folder: Folder | None = None,
        retries_refusal: bool = False,
    ) -> None:
        """Set `retries_refusal` if no timer signs, so that any call notices a mended log."""
        self._log = log
        self._folder = folder
        self._retries_refusal = retries_refusal
        self.sign = sign
        self._wake_anchors = wake_anchors
        # Callers wait on the event loop, so slow signing cannot occupy all of the server's threads.
        self._signing = asyncio.Lock()
        self._verifying = asyncio.Lock()

    async def prove(self, stream_id: str, version: int) -> tuple[p.ProvenEvent, p.SignedCheckpoint]:
        row = await to_thread(self.row, stream_id, version)
        signed = await self.covering(row.id, patient=False)
        return await to_thread(proven, Tree(self._log.database), row, signed.size), signed

    async def verify(self, query: p.VerifyLog) -> p.VerifiedLog:
        if self._verifying.locked():
            raise errors.Overloaded("This gateway is already verifying the log. Try again later.")
        async with self._verifying:
            await self._require_no_refusal()
            limits.VERIFIED_EVENTS.check(await to_thread(self._log.rows.last_position))
            latest = await to_thread(self.stored)
            keys = latest.keys_after([PublicKey.parse(latest.public_key)]) if latest else []
            notes = [*query.checkpoints, *([latest.note] if latest else [])]
            check = Verification(
                self._log.database, [Checkpoint.verified(it, keys) for it in notes]
            )
            try:
                await to_thread(deque, check.run(), 0)
            except errors.VerificationFailed as error:
                # The signer could take hours to reach these rows, so tell it. A failure against the
                # caller's own checkpoints may show only that they are from before a restore.
                if not query.checkpoints:
                    refusal = refusals.because_of(error)
                    await to_thread(refusals.keep, self._log.database, None, refusal)
                raise
        return p.VerifiedLog(
            events=check.tree.size,
            checkpoints=len(check.checkpoints),
            signed=check.signed,
            erased_contents=check.erased,
            unchecked_blobs=check.unchecked_blobs,
        )

    def refusal(self) -> errors.SigningRefused | None:
        return refusals.standing(self._log.database, self._folder)

    async def _require_no_refusal(self) -> None:
        if refusal := await to_thread(self.refusal):
            if not self._retries_refusal:
                raise refusal
            await self.newest(patient=False)

    def row(self, stream_id: str, version: int) -> Row:
        if rows := self._log.rows.of_stream(stream_id, gt=version - 1, lte=version):
            return rows[0]
        raise errors.StoreCorrupt(what=f"The stream {stream_id}")

    # Checkpoints

    async def tree_of(
        self, size: int | None, at_least: int
    ) -> tuple[int, p.SignedCheckpoint | None]:
        if size is not None and size < at_least:
            raise errors.InvalidArgument(
                f"tree_size: must be at least {at_least}.", field="tree_size"
            )
        signed = await self.covering(size or at_least, patient=False)
        return size or signed.size, signed if size in (None, signed.size) else None

    async def covering(
        self, wanted: int, needed: int | None = None, *, patient: bool = True
    ) -> p.SignedCheckpoint:
        """The latest checkpoint, newly signed if the stored one does not reach position `wanted`.

        Raises `NotSignedYet` if it still falls short of `needed`, which defaults to `wanted`.
        Unless `patient`, it never waits for an anchor that is known not to answer in time.
        """
        await self._require_no_refusal()
        signed = await to_thread(self.stored)
        if signed is None or signed.size < wanted:
            signed = (await self.newest(patient=patient)).changed({"rehashed": []})
        elif signed.missing_anchors:
            await wait_for_anchors(self._log.database, patient=patient)
            signed = await to_thread(self.stored) or signed
        if signed.size < (needed or wanted):
            raise errors.NotSignedYet(position=needed or wanted)
        return signed

    async def newest(self, *, patient: bool = True) -> p.SignedCheckpoint:
        async with self._signing:
            rehashed = await to_thread(self._sign)
            # Keep the lock, or the anchors could skip this checkpoint for the next caller's.
            retried = await self._wake_anchors() if self._wake_anchors else []
            await wait_for_anchors(self._log.database, retried, patient=patient)
            signed = await to_thread(self.stored)
        if signed:
            return signed.changed({"rehashed": rehashed})
        raise errors.NotSignedYet(position=1)

    def _sign(self) -> list[p.Positions]:
        """Sign if this process can, and return what was rehashed. No failure hides a refusal."""
        try:
            state = self.sign() if self.sign else None
        except errors.SigningRefused:
            raise
        except errors.MinutebookError as error:
            if refusal := self.refusal():
                raise refusal from error
            raise
        if state is None and (refusal := self.refusal()):
            raise refusal
        return [p.Positions(first=it[0], last=it[-1]) for it in (state.rehashed if state else ())]

    def stored(self) -> p.SignedCheckpoint | None:
        state = checkpoints.posted(database := self._log.database)
        if state is None or state.note is None:
            return None
        key, known, refusal = state.keys[0], anchors.rows(database), self.refusal()
        origin, size, root = Checkpoint.verified(state.note, [key])
        return p.SignedCheckpoint(
            note=anchors.cosigned(database, state.note, size) if known else state.note,
            public_key=str(key),
            origin=origin,
            size=size,
            root=b64encode(root).decode(),
            unsigned_events=max(self._log.rows.last_position() - size, 0),
            timestamp=timestamps.of(database, Checkpoint(origin, size, root)),
            missing_anchors=[it.name for it in known if it.size < size or it.state == "refused"],
            refusal=str(refusal) if refusal else None,
        )


def proven(tree: Tree, row: Row, size: int) -> p.ProvenEvent:
    return p.ProvenEvent(
        epoch=row.epoch,
        position=row.id,
        recorded_micros=row.recorded_micros,
        envelope=row.state,
        content_digest=row.content_digest,
        hashes=tree.inclusion(row.id, size),
    )
