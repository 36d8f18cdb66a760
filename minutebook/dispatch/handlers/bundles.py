"""Handlers that make an evidence bundle. They hand out content and proofs, and never a key."""

from asyncio import to_thread
from contextlib import suppress
from itertools import chain

from minutebook.api import audit as api
from minutebook.api import bundle_file
from minutebook.commands.audit.outside_dates import outside
from minutebook.commands.audit.withheld_events import withheld
from minutebook.dispatch.context import Context
from minutebook.dispatch.proofs import proven
from minutebook.dispatch.registry import handles
from minutebook.domain import errors, limits
from minutebook.domain.privacy.matters import Period
from minutebook.domain.session.events import ContentRedacted, KeyDestroyed
from minutebook.domain.session.lifecycle import existing_version
from minutebook.store.log.commit_conditions import WriteConflict
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import Row, disclose
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.proofs import attestations
from minutebook.store.proofs.tree import Tree

_NO_KEYS = (
    f"format: this server writes only bundles of format {bundle_file.FORMAT}, which hold no key. "
    "Upgrade both the exporting client and the verifying client."
)


@handles(api.GET_EVIDENCE)
async def get_evidence(context: Context, query: api.GetEvidence) -> api.Evidence:
    log = context.log
    session = await to_thread(context.session, query.session_id)
    if query.format != bundle_file.FORMAT:
        raise errors.InvalidArgument(_NO_KEYS, field="format")
    last = existing_version(session.version, query.at_version)
    lineage = await to_thread(lambda: dict(log.lineage(session)) | {session.id: last})
    hidden = await to_thread(withheld, log, lineage, query.withhold)
    if (period := Period.checked(query.since, query.until)).is_bounded:
        for stream_id, versions in (await to_thread(outside, log, lineage, period)).items():
            hidden[stream_id] = sorted(versions.union(hidden[stream_id]))
    removals = await to_thread(lambda: {it[0]: _removals(log, *it) for it in lineage.items()})
    # The checkpoint must cover the session's first event or the version that was asked for, and
    # every removal and attestation.
    needed = [(await to_thread(context.backend.proofs.row, session.id, query.at_version or 1)).id]
    needed += [row.id for row in chain(*removals.values())]
    for stream_id, version in (lineage | {session.id: session.version}).items():
        needed += await _attest(context, stream_id, version)
    signed = await context.backend.proofs.covering(max([session.position, *needed]), max(needed))

    def gather() -> api.Evidence:
        covered = log.rows.version_at(session.id, position=signed.size)
        lineage[session.id] = min(covered, last)
        tree, streams = Tree(log.database), []
        for stream_id, version in lineage.items():
            events = [(row.topic, proven(tree, row, signed.size)) for row in removals[stream_id]]
            destroyed = next((it for type_, it in events if type_ == KeyDestroyed.type), None)
            stream = api.EvidenceStream(stream_id=stream_id, version=version, destroyed=destroyed)
            alive = {
                "redactions": [it for _, it in events],
                "withheld": [it for it in hidden[stream_id] if it <= version],
            }
            streams.append(stream if destroyed else stream.changed(alive))
        left_out = last - lineage[session.id]
        return api.Evidence(checkpoint=signed, streams=streams, unsigned_versions=left_out)

    return await to_thread(gather)


@handles(api.LIST_EVIDENCE)
def list_evidence(context: Context, query: api.ListEvidence) -> api.EvidencePage:
    """List events with their proofs. A page never spans two attestation blocks."""
    last, size = _inherited(context, query), query.tree_size
    latest = context.backend.proofs.stored()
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
    version = existing_version(_inherited(context, query), query.version)
    event = context.log.mapper.to_domain_event(context.backend.proofs.row(query.stream_id, version))
    key = context.log.key(query.stream_id)
    blob_id = key.digest("blob", query.blob_id) if ":" in query.blob_id else query.blob_id
    if blob_id not in event.blobs:
        raise errors.BlobNotFound
    data, last = context.log.blobs.chunk_by_id(key, blob_id, query.number)
    return api.EvidenceChunk(data=data, last=last)


def _removals(log: Log, stream_id: str, version: int) -> list[Row]:
    """The event that destroyed the stream's key, or else the redactions up to `version`."""
    rows = log.rows.of_stream(stream_id, topics=[KeyDestroyed.type, ContentRedacted.type])
    return [row for row in rows if row.topic == KeyDestroyed.type] or [
        row for row in rows if min(log.mapper.to_domain_event(row).facts.versions) <= version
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
