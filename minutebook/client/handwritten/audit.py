"""The client's methods for checkpoints, proofs and bundles."""

import os
from asyncio import to_thread
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from minutebook.api import audit as p
from minutebook.api.audit import GET_EVIDENCE, GET_EVIDENCE_CHUNK, LIST_EVIDENCE, VERIFY_LOG
from minutebook.api.bundle_file import FORMAT, Carried, Line, Opening, Statement, blobs_named
from minutebook.client.handwritten.base import Calls
from minutebook.client.signing_wait import once_signed
from minutebook.connections.new_files import check_new, created_whole
from minutebook.domain import errors
from minutebook.wire.envelope import COMMITMENT


class Exported(NamedTuple):
    version: int
    events: int
    ancestors: list[str]
    erased_streams: list[str]
    """The ids of the exported sessions, of any relation, whose content was erased."""
    tree_size: int
    unsigned_versions: int
    """It is always 0, because the export waits for a checkpoint that covers every version."""
    withheld: list[str]
    """The events that the bundle proves but whose content it omits, each as `ID@VERSION`."""
    session_id: str
    purged: list[str]
    """The events, and the messages that they are part of, from which a secret was purged."""
    subagents: list[str]
    left_out: dict[str, str]
    """The subagents that the bundle only lists, with `deleted`, `not_asked` or `after_fork`."""
    missing_anchors: list[str]
    """The witnesses and other anchors that had not accepted the bundle's checkpoint in time."""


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
        subagents: bool = True,
        begun: p.BegunBundle | None = None,
        on_wait: Callable[[str], object] | None = None,
    ) -> Exported:
        """Write a session's evidence bundle to a new file of mode 0600, never overwriting one.

        The bundle holds the session's subagents, and no key. `withhold` lists the messages whose
        content is left out, each as a version or as `ID@VERSION`. With `since` or `until`, content
        from outside those times is left out too, with whatever may quote it.

        A gateway that cannot sign makes this wait for the next checkpoint, and `on_wait` is told
        so. To wait only once for many bundles, call `begin_bundle` for each with the same options,
        and then pass each result as `begun`.
        """
        check_new(target := Path(path))
        named = [withhold] if isinstance(withhold, str) else list(map(str, withhold))
        asked = {"withhold": named, "subagents": subagents, "at_version": at_version}
        bounds = {"since": since, "until": until}
        begin = partial(self._call, p.BEGIN_BUNDLE, session_id=session_id, **asked, **bounds)
        # A redaction, an erasure or a subagent's delete outdates a statement, so try a second one.
        begun = begun or await begin()
        with suppress(errors.VersionConflict, errors.SessionNotFound, errors.StoreCorrupt):
            return await self._write_bundle(target, begun.statement, on_wait)
        return await self._write_bundle(target, (await begin()).statement, on_wait)

    async def _write_bundle(
        self, target: Path, text: bytes, on_wait: Callable[[str], object] | None
    ) -> Exported:
        statement = Statement.model_validate_json(text)
        session_id, subagents = statement.session_id, set(statement.subagents)
        ask = partial(
            self._call, GET_EVIDENCE, session_id=session_id, format=FORMAT, statement=text
        )
        evidence = await once_signed(ask, on_wait)
        signed, purged = evidence.checkpoint, set[str]()
        opening = Opening(
            format=FORMAT,
            session_id=session_id,
            checkpoint=signed.note,
            timestamps=evidence.timestamps or None,
        )
        with created_whole(target, during="export") as file:
            file.write(
                Line(bundle=opening).encoded() + Line(statement=evidence.statement).encoded()
            )
            for stream in evidence.streams:
                # A subagent is read in its own name, so the audit log records its export too.
                reader_of = stream.stream_id if stream.stream_id in subagents else session_id
                masked = _masked_versions(stream)
                async for line in self._evidence(reader_of, stream, signed.size):
                    file.write(line.encoded())
                    if masked and line.event and line.event.content is None:
                        purged.update(_purged_in(line.event, masked))
            file.flush()
            await to_thread(os.fsync, file.fileno())
        return Exported(
            version=statement.streams[0].version,
            events=statement.events,
            ancestors=statement.ancestors,
            erased_streams=[stream.stream_id for stream in evidence.streams if stream.destroyed],
            tree_size=signed.size,
            unsigned_versions=0,
            withheld=statement.withheld,
            session_id=session_id,
            purged=sorted(purged),
            subagents=statement.subagents,
            left_out=statement.reasons_left_out,
            missing_anchors=signed.missing_anchors,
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
