"""Handlers for checkpoints, proofs and verification. `bundles.py` has the rest of auditing."""

from asyncio import to_thread

from minutebook.api import audit as api
from minutebook.api.anchors import LIST_ANCHORS, Anchors, ListAnchors
from minutebook.dispatch.context import Context
from minutebook.dispatch.proofs import proven
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.session.lifecycle import existing_version
from minutebook.store.log.mapper import Row
from minutebook.store.proofs import anchors
from minutebook.store.proofs.tree import Tree


@handles(api.GET_CHECKPOINT)
async def get_checkpoint(context: Context, query: api.GetCheckpoint) -> api.SignedCheckpoint:
    proofs = context.backend.proofs
    stored = await to_thread(proofs.stored) if query.stored else None
    return stored or await proofs.newest()


@handles(LIST_ANCHORS)
def list_anchors(context: Context, _: ListAnchors) -> Anchors:
    return anchors.report(context.log.database)


@handles(api.GET_INCLUSION_PROOF)
async def get_inclusion_proof(context: Context, query: api.GetInclusionProof) -> api.InclusionProof:
    def find() -> Row:
        session = context.session(query.session_id)
        return context.backend.proofs.row(
            session.id, existing_version(session.version, query.version)
        )

    row = await to_thread(find)
    size, signed = await context.backend.proofs.tree_of(query.tree_size, at_least=row.id)
    event = await to_thread(proven, Tree(context.log.database), row, size)
    return api.InclusionProof(event=event, tree_size=size, checkpoint=signed)


@handles(api.GET_CONSISTENCY_PROOF)
async def get_consistency_proof(
    context: Context, query: api.GetConsistencyProof
) -> api.ConsistencyProof:
    if query.old_size < 1:
        raise errors.InvalidArgument("old_size: must be at least 1.", field="old_size")
    size, signed = await context.backend.proofs.tree_of(query.tree_size, at_least=query.old_size)
    hashes = await to_thread(Tree(context.log.database).consistency, query.old_size, size)
    return api.ConsistencyProof(hashes=hashes, tree_size=size, checkpoint=signed)


@handles(api.VERIFY_LOG)
async def verify_log(context: Context, query: api.VerifyLog) -> api.VerifiedLog:
    return await context.backend.proofs.verify(query)
