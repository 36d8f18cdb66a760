"""What the audit service's methods do: checkpoints, proofs, and a session's evidence."""

import asyncio
from asyncio import to_thread
from base64 import b64encode
from collections import deque
from collections.abc import Awaitable, Callable
from itertools import chain
from typing import Any

from minutebook.domain import errors, limits
from minutebook.domain.events import Caller
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.session.state import Session
from minutebook.store import checkpoints
from minutebook.store.checkpoints import Posted
from minutebook.store.log import Log
from minutebook.store.mapper import Row
from minutebook.store.tree import Tree
from minutebook.store.verifying import Verification
from minutebook.wire import methods
from minutebook.wire import proofs as p
from minutebook.wire.methods import Method
from minutebook.wire.notes import Checkpoint, PublicKey


class Proofs:
    """Without `sign`, it answers from the latest checkpoint that some other process has signed."""

    def __init__(self, log: Log, sign: Callable[[], Posted] | None = None) -> None:
        self._log = log
        self._sign = sign
        # Callers wait here, or a slow round would take up all of the server's threads.
        self._signing = asyncio.Lock()
        self._verifying = asyncio.Lock()

    def handlers(self) -> dict[Method[Any, Any], Callable[[Caller, Any], Awaitable[Any]]]:
        return {
            methods.GET_CHECKPOINT: self._get_checkpoint,
            methods.GET_INCLUSION_PROOF: self._get_inclusion,
            methods.GET_CONSISTENCY_PROOF: self._get_consistency,
            methods.VERIFY_LOG: self._verify,
            methods.GET_EVIDENCE: self._get_evidence,
            methods.LIST_EVIDENCE: lambda caller, query: to_thread(self._list, caller, query),
            methods.GET_EVIDENCE_CHUNK: lambda caller, query: to_thread(self._chunk, caller, query),
        }

    async def prove(self, stream_id: str, version: int) -> tuple[p.ProvenEvent, p.SignedCheckpoint]:
        row = await to_thread(self._row, stream_id, version)
        signed = await self._covering(row.id)
        return await to_thread(_proven, Tree(self._log.database), row, signed.size), signed

    async def _get_checkpoint(self, _caller: Caller, query: p.GetCheckpoint) -> p.SignedCheckpoint:
        return await (self._covering(1) if query.stored else self._newest())

    async def _get_inclusion(self, caller: Caller, query: p.GetInclusionProof) -> p.InclusionProof:
        def find() -> Row:
            session = self._log.session(caller, query.session_id)
            return self._row(session.id, existing_version(session.version, query.version))

        row = await to_thread(find)
        size, signed = await self._tree_of(query.tree_size, at_least=row.id)
        event = await to_thread(_proven, Tree(self._log.database), row, size)
        return p.InclusionProof(event=event, tree_size=size, checkpoint=signed)

    async def _get_consistency(
        self, _caller: Caller, query: p.GetConsistencyProof
    ) -> p.ConsistencyProof:
        if query.old_size < 1:
            raise errors.InvalidArgument("old_size: is at least 1.", field="old_size")
        size, signed = await self._tree_of(query.tree_size, at_least=query.old_size)
        hashes = await to_thread(Tree(self._log.database).consistency, query.old_size, size)
        return p.ConsistencyProof(hashes=hashes, tree_size=size, checkpoint=signed)

    async def _verify(self, _caller: Caller, query: p.VerifyLog) -> p.VerifiedLog:
        if self._verifying.locked():
            raise errors.Overloaded("This gateway is verifying the log already.")
        async with self._verifying:
            limits.VERIFIED_EVENTS.check(await to_thread(self._log.recorder.max_notification_id))
            latest = await to_thread(self._stored)
            keys = [PublicKey.parse(latest.public_key)] if latest else []
            notes = [*query.checkpoints, *([latest.note] if latest else [])]
            check = Verification(
                self._log.database, [Checkpoint.verified(it, keys) for it in notes]
            )
            await to_thread(deque, check.run(), 0)
        return p.VerifiedLog(
            events=check.tree.size,
            checkpoints=len(check.checkpoints),
            signed=check.signed,
            erased_contents=check.erased,
        )

    async def _get_evidence(self, caller: Caller, query: p.GetEvidence) -> p.Evidence:
        def find() -> tuple[Session, dict[str, int], dict[str, Row]]:
            session = self._log.session(caller, query.session_id)
            lineage, select = dict(self._log.lineage(session)), self._log.recorder.select_events
            ends = (select(id_, desc=True, limit=1, topics=[KeyDestroyed.type]) for id_ in lineage)
            return session, lineage, {str(row.originator_id): row for end in ends for row in end}

        session, lineage, destroyed = await to_thread(find)
        redactions = await to_thread(lambda: {id_: self._redactions(id_) for id_ in lineage})
        erasures = [row.id for row in chain(destroyed.values(), *redactions.values())]
        first = (await to_thread(self._row, session.id, 1)).id
        signed = await self._covering(max([session.position, *erasures]), max([first, *erasures]))

        def gather() -> p.Evidence:
            covered = self._log.recorder.version_at(session.id, position=signed.size)
            lineage[session.id] = min(covered, session.version)
            tree = Tree(self._log.database)
            streams = [
                p.EvidenceStream(
                    stream_id=id_,
                    version=version,
                    key=None if id_ in destroyed else self._log.key(id_).secret,
                    destroyed=_proven(tree, row, signed.size) if row else None,
                    redactions=[_proven(tree, it, signed.size) for it in redactions[id_]],
                )
                for id_, version in lineage.items()
                for row in [destroyed.get(id_)]
            ]
            left_out = session.version - lineage[session.id]
            return p.Evidence(checkpoint=signed, streams=streams, unsigned_versions=left_out)

        return await to_thread(gather)

    def _redactions(self, stream_id: str) -> list[Row]:
        return self._log.recorder.select_events(stream_id, topics=[ContentRedacted.type])

    def _list(self, caller: Caller, query: p.ListEvidence) -> p.EvidencePage:
        last, latest = self._inherited(caller, query), self._stored()
        if latest is None or query.tree_size > latest.size:
            raise errors.NotSignedYet(position=query.tree_size)
        rows = self._log.recorder.select_events(
            query.stream_id,
            gt=query.after_version,
            lte=last,
            limit=limits.PAGE_MESSAGES.value,
            sealed=True,
        )
        tree, size = Tree(self._log.database), query.tree_size
        return p.EvidencePage(events=[_proven(tree, row, size) for row in rows if row.id <= size])

    def _chunk(self, caller: Caller, query: p.GetEvidenceChunk) -> p.EvidenceChunk:
        version = existing_version(self._inherited(caller, query), query.version)
        event = self._log.mapper.to_domain_event(self._row(query.stream_id, version))
        if query.blob_id not in event.blobs:
            raise errors.BlobNotFound
        key = self._log.key(query.stream_id)
        data, last = self._log.blobs.chunk_by_id(key, query.blob_id, query.number)
        return p.EvidenceChunk(data=data, last=last)

    def _inherited(self, caller: Caller, query: p.ListEvidence | p.GetEvidenceChunk) -> int:
        """The last version of the stream that belongs to the caller's session."""
        lineage = dict(self._log.lineage(self._log.session(caller, query.session_id)))
        if query.stream_id not in lineage:
            raise errors.SessionNotFound
        return lineage[query.stream_id]

    def _row(self, stream_id: str, version: int) -> Row:
        if rows := self._log.recorder.select_events(stream_id, gt=version - 1, lte=version):
            return rows[0]
        raise errors.StoreCorrupt(what=f"The stream {stream_id}")

    # Checkpoints

    async def _tree_of(
        self, size: int | None, at_least: int
    ) -> tuple[int, p.SignedCheckpoint | None]:
        if size is not None and size < at_least:
            raise errors.InvalidArgument(f"tree_size: is at least {at_least}.", field="tree_size")
        signed = await self._covering(size or at_least)
        return size or signed.size, signed if size in (None, signed.size) else None

    async def _covering(self, wanted: int, needed: int | None = None) -> p.SignedCheckpoint:
        """The latest checkpoint, or a new one if that stops short of `wanted`."""
        signed = await to_thread(self._stored)
        if signed is None or signed.size < wanted:
            signed = await self._newest()
        if signed.size < (needed or wanted):
            raise errors.NotSignedYet(position=needed or wanted)
        return signed

    async def _newest(self) -> p.SignedCheckpoint:
        async with self._signing:
            state = await to_thread(self._sign or (lambda: checkpoints.posted(self._log.database)))
        if state and state.refusal:
            raise errors.SigningRefused(state.refusal)
        if signed := await to_thread(self._described, state):
            return signed
        raise errors.NotSignedYet(position=1)

    def _stored(self) -> p.SignedCheckpoint | None:
        return self._described(checkpoints.posted(self._log.database))

    def _described(self, state: Posted | None) -> p.SignedCheckpoint | None:
        if state is None or state.note is None:
            return None
        origin, size, root = Checkpoint.verified(state.note, [PublicKey.parse(state.public_key)])
        return p.SignedCheckpoint(
            note=state.note,
            public_key=state.public_key,
            origin=origin,
            size=size,
            root=b64encode(root).decode(),
            unsigned_events=max(self._log.recorder.max_notification_id() - size, 0),
        )


def _proven(tree: Tree, row: Row, size: int) -> p.ProvenEvent:
    return p.ProvenEvent(
        epoch=row.epoch,
        position=row.id,
        recorded_micros=row.recorded_micros,
        envelope=row.state,
        content_digest=row.content_digest,
        sealed=row.sealed,
        hashes=tree.inclusion(row.id, size),
    )
