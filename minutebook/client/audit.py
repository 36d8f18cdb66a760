"""The client's methods for checkpoints, proofs and bundles."""

import os
import tempfile
from abc import ABC, abstractmethod
from asyncio import to_thread
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from minutebook.domain import errors
from minutebook.wire import methods
from minutebook.wire import proofs as p
from minutebook.wire.bundle import Carried, Line, Opening
from minutebook.wire.methods import Method, Request, Response


class Exported(NamedTuple):
    version: int
    events: int
    ancestors: list[str]
    erased_streams: list[str]
    """Those of the session and its ancestors that have no key in the bundle."""
    tree_size: int
    unsigned_versions: int


class AuditCalls(ABC):
    @abstractmethod
    async def _call(self, method: Method[Request, Response], /, **fields: Any) -> Response: ...

    async def checkpoint(self, *, stored: bool = False) -> p.SignedCheckpoint:
        """Covers everything committed. With `stored`, or with no signer, it is the latest one."""
        return await self._call(methods.GET_CHECKPOINT, stored=stored)

    async def inclusion_proof(
        self, session_id: str, version: int, *, tree_size: int | None = None
    ) -> p.InclusionProof:
        """Check it with `proof.event.verify(checkpoint)`."""
        return await self._call(
            methods.GET_INCLUSION_PROOF, session_id=session_id, version=version, tree_size=tree_size
        )

    async def consistency_proof(
        self, old_size: int, *, tree_size: int | None = None
    ) -> p.ConsistencyProof:
        """Check it with `proof.verify(old, new)`."""
        return await self._call(
            methods.GET_CONSISTENCY_PROOF, old_size=old_size, tree_size=tree_size
        )

    async def verify_log(self, *checkpoints: str) -> p.VerifiedLog:
        """Have the server rehash its log, against these notes and its own latest. Operator only."""
        return await self._call(methods.VERIFY_LOG, checkpoints=checkpoints)

    async def export_bundle(self, session_id: str, path: str | os.PathLike[str]) -> Exported:
        """Write a session's evidence, keys included, to a new file of mode 0600: all or nothing."""
        target = Path(path)
        if os.path.lexists(target) or not target.parent.is_dir():
            raise errors.InvalidArgument(f"{target} exists or has no folder; name a new file.")
        evidence = await self._call(methods.GET_EVIDENCE, session_id=session_id)
        signed, streams = evidence.checkpoint, evidence.streams
        opening = Opening(format=1, session_id=session_id, checkpoint=signed.note)
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".bundle-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(Line(bundle=opening).encoded())
                for stream in streams:
                    async for line in self._evidence(session_id, stream, signed.size):
                        file.write(line.encoded())
                file.flush()
                await to_thread(os.fsync, descriptor)
            Path(draft).replace(target)
        finally:
            Path(draft).unlink(missing_ok=True)
        return Exported(
            version=streams[0].version,
            events=sum(stream.version for stream in streams),
            ancestors=[stream.stream_id for stream in streams[1:]],
            erased_streams=[stream.stream_id for stream in streams if stream.key is None],
            tree_size=signed.size,
            unsigned_versions=evidence.unsigned_versions,
        )

    async def _evidence(
        self, session_id: str, stream: p.EvidenceStream, tree_size: int
    ) -> AsyncIterator[Line]:
        yield Line(stream=stream)
        of = {"session_id": session_id, "stream_id": stream.stream_id}
        version, carried = 0, Carried()
        while version < stream.version:
            page = await self._call(
                methods.LIST_EVIDENCE, **of, after_version=version, tree_size=tree_size
            )
            if not page.events:
                raise errors.StoreCorrupt(what=f"The stream {stream.stream_id}")
            for event in page.events:
                yield Line(event=event)
                version += 1
                blob_ids = (
                    orjson.loads(event.envelope).get("blobs", ())
                    if stream.key and event.sealed
                    else ()
                )
                for blob_id in carried.new(blob_ids):
                    async for chunk in self._chunks(**of, version=version, blob_id=blob_id):
                        yield Line(chunk=chunk)

    async def _chunks(self, **blob: object) -> AsyncIterator[p.EvidenceChunk]:
        number, last = 0, False
        while not last:
            yield (chunk := await self._call(methods.GET_EVIDENCE_CHUNK, **blob, number=number))
            number, last = number + 1, chunk.last
