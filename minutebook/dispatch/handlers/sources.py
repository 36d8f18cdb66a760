"""Handlers for imports, the files that they stored, and blobs."""

from asyncio import to_thread

from minutebook.api import sources as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.domain.session import collected
from minutebook.domain.session import commands as c
from minutebook.projections.from_log import sources
from minutebook.projections.inventory.silent_runs import silent_runs
from minutebook.stream import cursors


@handles(api.PUT_BLOB_CHUNK)
def put_blob_chunk(context: Context, put: api.PutBlobChunk) -> api.BlobProgress:
    collected.check_writer(session := context.session(put.session_id), context.caller)
    key = context.log.key(session.id)
    complete = context.log.blobs.put_chunk(key, put.blob, put.number, put.data)
    return api.BlobProgress(complete=complete)


@handles(api.GET_BLOB_CHUNK)
def get_blob_chunk(context: Context, get: api.GetBlobChunk) -> api.BlobChunk:
    log = context.log
    for stream_id, _ in log.lineage(context.session(get.session_id)):
        key = log.keys.get(stream_id)
        if key and log.blobs.has(key, get.blob):
            return api.BlobChunk(data=log.blobs.chunk(key, get.blob, get.number))
    raise errors.BlobNotFound


@handles(api.LIST_SOURCES)
def list_sources(context: Context, query: api.ListSources) -> api.Sources:
    return sources.list_sources(context.log, context.caller, context.session(query.session_id))


@handles(api.FIND_SOURCES)
def find_sources(context: Context, query: api.FindSources) -> api.FoundSources:
    return sources.find_sources(context.log, context.caller, query.keys)


@handles(api.LIST_SILENT_RUNS)
async def list_silent_runs(context: Context, query: api.ListSilentRuns) -> api.SilentRunPage:
    model = await context.read_model("inventory", query)
    return await to_thread(silent_runs, model, context.log, context.scope, query)


@handles(api.IMPORT_SESSIONS)
async def import_sessions(context: Context, command: c.ImportSessions) -> api.ImportedSessions:
    ids, events = await context.backend.imports.import_sessions(context.caller, command)
    # If nothing was stored, an earlier copy of this request may have stored the sessions.
    last = events[-1] if events else await to_thread(context.log.rows.head)
    return api.ImportedSessions(session_ids=ids, token=cursors.token(last))


@handles(api.READ_SOURCE)
def read_source(context: Context, query: api.ReadSource) -> api.SourcePage:
    return sources.read_source(context.log, context.session(query.session_id), query)
