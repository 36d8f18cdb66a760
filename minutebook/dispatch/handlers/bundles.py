"""Handlers that make an evidence bundle. They hand out content and proofs, and never a key."""

import uuid
from asyncio import to_thread
from base64 import b64decode
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from itertools import chain

from minutebook.api import audit as api
from minutebook.api import bundle_file
from minutebook.api.bundle_file import StatedStream, Statement
from minutebook.api.timestamps import ProvenTimestamp
from minutebook.commands.audit.bundle_statement import statement_for
from minutebook.dispatch.context import Context
from minutebook.dispatch.proofs import proven
from minutebook.dispatch.registry import handles
from minutebook.domain import errors, limits
from minutebook.domain.bundle_statements import BundleStated
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.domain.session.lifecycle import existing_version
from minutebook.domain.values import from_micros
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import Row, disclose
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.proofs import attestations, timestamps
from minutebook.store.proofs.tree import Tree
from minutebook.wire.notes import Checkpoint

_NO_KEYS = (
    f"format: this server writes only bundles of format {bundle_file.FORMAT}, which hold no key. "
    "Upgrade both the exporting client and the verifying client."
)
_NOT_STATED = "statement: BeginBundle did not give this statement to you for this session."
_OUTDATED = "Content was removed after the bundle's statement was made. Begin the bundle again."


@handles(api.BEGIN_BUNDLE)
async def begin_bundle(context: Context, query: api.BeginBundle) -> api.BegunBundle:
    return api.BegunBundle(statement=await _recorded_statement(context, query))


async def _recorded_statement(context: Context, query: api.BeginBundle) -> bytes:
    """Records the statement after all else that the bundle must prove, so one checkpoint does."""
    log = context.log
    statement = await to_thread(statement_for, log, context.scope, query)
    text = statement.model_dump_json(exclude_defaults=True).encode()
    limits.STATEMENT_BYTES.check(len(text))
    removals = await to_thread(lambda: [_removals(log, it) for it in statement.streams])
    needed = [row.id for row in chain(*removals)]
    for stream in statement.streams:
        needed += await _attest(context, stream.stream_id, stream.version + stream.later_versions)
    row = await to_thread(_last_stated, context, text)
    if not (row and row.id > max(needed, default=0) and _may_reuse(context, row)):
        # The event is the actor's own, as in the audit log, so the session's owner does not see it.
        pending = UnitOfWork(replace(context.caller, owner=context.caller.actor))
        facts = BundleStated(
            session_id=statement.session_id, statement_sha256=sha256(text).hexdigest()
        )
        pending.note(facts, _statement_id(context, text), row.originator_version + 1 if row else 1)
        with suppress(WriteConflict):  # Another export has just made the same statement.
            await context.backend.committer.commit_pending(pending)
    return text


@handles(api.GET_EVIDENCE)
async def get_evidence(context: Context, query: api.GetEvidence) -> api.Evidence:
    log = context.log
    await to_thread(context.session, query.session_id)
    if query.format != bundle_file.FORMAT:
        raise errors.InvalidArgument(_NO_KEYS, field="format")
    text = query.statement or await _recorded_statement(context, query)
    stated = await to_thread(_last_stated, context, text)
    if (
        not stated
        or (statement := Statement.model_validate_json(text)).session_id != query.session_id
    ):
        raise errors.InvalidArgument(_NOT_STATED, field="statement")
    signed = await context.backend.proofs.covering(stated.id)

    def gather() -> api.Evidence:
        tree = Tree(log.database)
        return api.Evidence(
            checkpoint=signed,
            statement=api.SignedStatement(text=text, event=proven(tree, stated, signed.size)),
            streams=[_accounted(log, tree, it, stated.id, signed.size) for it in statement.streams],
            timestamps=_timestamps(context, statement, signed),
        )

    return await to_thread(gather)


@handles(api.LIST_EVIDENCE)
def list_evidence(context: Context, query: api.ListEvidence) -> api.EvidencePage:
    """List events with their proofs. A page never spans two attestation blocks."""
    last, size = _inherited(context, query), query.tree_size
    latest = context.backend.proofs.stored()
    if refusal := context.backend.proofs.refusal():
        raise refusal
    if latest is None or size > latest.size:
        raise errors.NotSignedYet(position=size)
    rows = context.log.rows.of_stream(
        query.stream_id,
        gt=query.after_version,
        lte=min(last, attestations.end_of_block(query.after_version + 1)),
        limit=limits.PAGE_MESSAGES.value,
        sealed=True,
    )
    tree, key = Tree(context.log.database), context.log.keys.get(query.stream_id)
    events: list[api.ProvenEvent] = []
    page_bytes, needs_attestation = 0, False
    for row in rows:
        if row.id > size or page_bytes > limits.PAGE_BYTES.value:
            break
        event = proven(tree, row, size)
        if key and row.sealed:
            salt, content = disclose(row, row.sealed, key)
            event = event.changed({"salt": salt, "content": content})
            needs_attestation |= attestations.lacks_commitment(row)
        page_bytes += len(event.content or b"") + len(event.envelope)
        events.append(event)
    attestation = _attestation(context.log, query, last) if needs_attestation else None
    return api.EvidencePage(
        events=events, attestation=proven(tree, attestation, size) if attestation else None
    )


@handles(api.GET_EVIDENCE_CHUNK)
def get_evidence_chunk(context: Context, query: api.GetEvidenceChunk) -> api.EvidenceChunk:
    if refusal := context.backend.proofs.refusal():
        raise refusal
    version = existing_version(_inherited(context, query), query.version)
    event = context.log.mapper.to_domain_event(context.backend.proofs.row(query.stream_id, version))
    key = context.log.key(query.stream_id)
    blob_id = key.digest("blob", query.blob_id) if ":" in query.blob_id else query.blob_id
    if blob_id not in event.blobs:
        raise errors.BlobNotFound
    data, last = context.log.blobs.chunk_by_id(key, blob_id, query.number)
    return api.EvidenceChunk(data=data, last=last)


def _may_reuse(context: Context, stated: Row) -> bool:
    """A gateway that cannot sign reuses a recent event, so a repeated request gets its checkpoint.

    One that can sign never does: a new event gets a new checkpoint, and a new try at the anchors.
    """
    age = context.log.now() - from_micros(stated.recorded_micros)
    return not context.backend.proofs.sign and age.total_seconds() < limits.SIGNATURE_SECONDS.value


def _statement_id(context: Context, text: bytes) -> str:
    return str(uuid.uuid5(uuid.UUID(context.caller.actor), f"bundle/{sha256(text).hexdigest()}"))


def _last_stated(context: Context, text: bytes) -> Row | None:
    rows = context.log.rows.of_stream(_statement_id(context, text), desc=True, limit=1)
    return next(iter(rows), None)


def _timestamps(
    context: Context, statement: Statement, signed: api.SignedCheckpoint
) -> list[ProvenTimestamp]:
    last = max(context.backend.proofs.row(it.stream_id, it.version).id for it in statement.streams)
    checkpoint = Checkpoint(signed.origin, signed.size, b64decode(signed.root))
    return timestamps.proven(context.log.database, last, checkpoint)


def _accounted(
    log: Log, tree: Tree, stream: StatedStream, stated_position: int, tree_size: int
) -> api.EvidenceStream:
    """A stream, with the proven events that account for its missing content."""
    rows = _removals(log, stream)
    if any(row.id > stated_position for row in rows):
        raise errors.VersionConflict(_OUTDATED)
    events = [proven(tree, row, tree_size) for row in rows]
    is_erased = any(row.topic == KeyDestroyed.type for row in rows)
    return api.EvidenceStream(
        stream_id=stream.stream_id,
        version=stream.version,
        destroyed=events[0] if is_erased else None,
        redactions=[] if is_erased else events,
        withheld=stream.withheld,
    )


def _removals(log: Log, stream: StatedStream) -> list[Row]:
    """The event that destroyed the stream's key, or else the redactions of what the bundle has."""
    rows = log.rows.of_stream(stream.stream_id, topics=[KeyDestroyed.type, ContentRedacted.type])
    return [row for row in rows if row.topic == KeyDestroyed.type] or [
        row for row in rows if min(log.mapper.to_domain_event(row).facts.versions) <= stream.version
    ]


async def _attest(context: Context, stream_id: str, version: int) -> list[int]:
    """Record attestations for content that lacks a commitment, and return their positions."""
    log, positions = context.log, []
    if (key := await to_thread(log.keys.get, stream_id)) is None:
        return []
    for first in range(1, version + 1, attestations.BLOCK_VERSIONS):
        block = await to_thread(attestations.uncommitted, log, stream_id, first, version)
        while block and not (row := await to_thread(attestations.recorded, log, block)):
            pending = UnitOfWork(context.caller)
            facts = await to_thread(attestations.attest, log, key, block)
            pending.note(facts, block.attestation_id)
            with suppress(WriteConflict):  # Another export has just attested this block.
                await context.backend.committer.commit_pending(pending)
        if block and row:
            positions.append(row.id)
    return positions


def _attestation(log: Log, query: api.ListEvidence, last: int) -> Row | None:
    block = attestations.uncommitted(log, query.stream_id, query.after_version + 1, last)
    row = attestations.recorded(log, block) if block else None
    return row if row and row.id <= query.tree_size else None


def _inherited(context: Context, query: api.ListEvidence | api.GetEvidenceChunk) -> int:
    """The last version of `query.stream_id` that is part of the session's history."""
    lineage = dict(context.log.lineage(context.session(query.session_id)))
    if query.stream_id not in lineage:
        raise errors.SessionNotFound
    return lineage[query.stream_id]
