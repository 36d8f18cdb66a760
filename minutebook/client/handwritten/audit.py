"""The client's methods for checkpoints, proofs and bundles."""

import os
import tempfile
from asyncio import to_thread
from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from minutebook.api import audit as p
from minutebook.api.audit import GET_EVIDENCE, GET_EVIDENCE_CHUNK, LIST_EVIDENCE, VERIFY_LOG
from minutebook.api.bundle_file import FORMAT, Carried, Line, Opening, blobs_named
from minutebook.client.handwritten.base import Calls
from minutebook.connections.new_files import publish
from minutebook.domain import errors
from minutebook.wire.envelope import COMMITMENT


class Exported(NamedTuple):
    version: int
    events: int
    ancestors: list[str]
    erased_streams: list[str]
    """The ids of the exported sessions, ancestors included, whose content was erased."""
    tree_size: int
    unsigned_versions: int
    withheld: list[str]
    """The events that the bundle proves but whose content it omits, each as `ID@VERSION`."""
    session_id: str
    purged: list[str]
    """The events, and the messages that they are part of, from which a secret was purged."""


class AuditCalls(Calls):
    async def verify_log(self, *checkpoints: str) -> p.VerifiedLog:
        """Have the server rehash its log, and check it against these checkpoints and its latest.

        Only the operator may call this.
        """
        return await self._call(VERIFY_LOG, checkpoints=checkpoints)

    async def export_bundle(
        self,
        session_id: str,
        path: str | os.PathLike[str],
        *,
        withhold: Sequence[int | str] = (),
        at_version: int | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Exported:
        """Write a session's evidence bundle to a new file of mode 0600, never overwriting one.

        The bundle contains no key. `withhold` lists the messages whose content is left out, each
        as a version or as `ID@VERSION`. With `since` or `until`, content from outside those times
        is left out too, with whatever may quote it.
        """
        target = Path(path)
        if os.path.lexists(target) or not target.parent.is_dir():
            raise errors.InvalidArgument(
                f"{target} already exists, or its folder does not. "
                "Name a new file in an existing folder."
            )
        named = [withhold] if isinstance(withhold, str) else list(map(str, withhold))
        bounds = {"at_version": at_version, "since": since, "until": until}
        evidence = await self._call(
            GET_EVIDENCE, session_id=session_id, format=FORMAT, withhold=named, **bounds
        )
        signed, streams = evidence.checkpoint, evidence.streams
        session_id = streams[0].stream_id  # The caller may have given the agent's own id.
        opening = Opening(format=FORMAT, session_id=session_id, checkpoint=signed.note)
        purged: set[str] = set()
        descriptor, draft = tempfile.mkstemp(dir=target.parent, prefix=".bundle-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(Line(bundle=opening).encoded())
                for stream in streams:
                    masked = _masked_versions(stream)
                    async for line in self._evidence(session_id, stream, signed.size):
                        file.write(line.encoded())
                        if masked and line.event and line.event.content is None:
                            purged.update(_purged_in(line.event, masked))
                file.flush()
                await to_thread(os.fsync, descriptor)
            publish(Path(draft), target, during="export")
        finally:
            Path(draft).unlink(missing_ok=True)
        return Exported(
            version=streams[0].version,
            events=sum(stream.version for stream in streams),
            ancestors=[stream.stream_id for stream in streams[1:]],
            erased_streams=[stream.stream_id for stream in streams if stream.destroyed],
            tree_size=signed.size,
            unsigned_versions=evidence.unsigned_versions,
            withheld=[f"{it.stream_id}@{version}" for it in streams for version in it.withheld],
            session_id=session_id,
            purged=sorted(purged),
        )

    async def _evidence(
        self, session_id: str, stream: p.EvidenceStream, tree_size: int
    ) -> AsyncIterator[Line]:
        yield Line(stream=stream)
        of = {"session_id": session_id, "stream_id": stream.stream_id}
        withheld = set(stream.withheld)
        redactions = (orjson.loads(it.envelope)["facts"]["versions"] for it in stream.redactions)
        not_shown = withheld.union(*redactions)
        version, carried, attestation = 0, Carried(), None
        while version < stream.version:
            page = await self._call(LIST_EVIDENCE, **of, after_version=version, tree_size=tree_size)
            if not page.events:
                raise errors.StoreCorrupt(what=f"The stream {stream.stream_id}")
            if page.attestation and page.attestation != attestation:
                yield Line(attestation=(attestation := page.attestation))
            for event in page.events[: stream.version - version]:
                version += 1
                if version in not_shown or stream.destroyed or event.content_digest is None:
                    yield Line(event=event.changed({"salt": None, "content": None}))
                    continue
                is_committed = page.attestation or COMMITMENT in orjson.loads(event.envelope)
                if event.content is None or not is_committed:
                    raise errors.StoreCorrupt(
                        f"Version {version} of {stream.stream_id} cannot be proven. Export again "
                        "if it has just been erased; otherwise run 'minutebook audit verify'."
                    )
                yield Line(event=event)
                for blob in carried.new(blobs_named(event.content)):
                    async for chunk in self._chunks(**of, version=version, blob_id=blob):
                        yield Line(chunk=chunk)

    async def _chunks(self, **blob: object) -> AsyncIterator[p.EvidenceChunk]:
        number, last = 0, False
        while not last:
            yield (chunk := await self._call(GET_EVIDENCE_CHUNK, **blob, number=number))
            number, last = number + 1, chunk.last


def _masked_versions(stream: p.EvidenceStream) -> set[int]:
    redactions = (orjson.loads(it.envelope)["facts"] for it in stream.redactions)
    return {version for it in redactions if it.get("replaced") for version in it["versions"]}


def _purged_in(event: p.ProvenEvent, masked: set[int]) -> list[str]:
    """If the event is masked, names it and the message that it continues or corrects."""
    header = orjson.loads(event.envelope)
    if header["version"] not in masked:
        return []
    versions = [header["version"], *map(header["facts"].get, ("started", "replaces"))]
    return [f"{header['stream_id']}@{version}" for version in versions if version]
