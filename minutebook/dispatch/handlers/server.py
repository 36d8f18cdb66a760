from asyncio import to_thread
from functools import partial

import minutebook
from minutebook.api import server as api
from minutebook.api.methods import API_MAJOR
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.domain import errors
from minutebook.stream import cursors

FEATURES = (
    "sessions",
    "append_stream",
    "blobs",
    "import",
    "watch",
    "search",
    "actions",
    "usage",
    "read_log",
    "identity",
    "proofs",
    "erasure",
    "retention",
    "runs",
    "schedules",
    "memory",
    "services",
    "debugging",
    "projections",
    "http",
    "components",
    "fleet",
)
_OPTIONAL = ("search", "actions")
"""The features whose read models can be switched off."""


@handles(api.GET_SERVER_INFO)
async def get_server_info(context: Context, _query: api.GetServerInfo) -> api.ServerInfo:
    models = context.backend.models
    for model in models.values():
        await model.refresh()
    refusal = await to_thread(context.backend.proofs.refusal)
    return api.ServerInfo(
        build=minutebook.__version__,
        api_major=API_MAJOR,
        features=list(FEATURES),
        capabilities=[name for name in FEATURES if name not in _OPTIONAL or name in models],
        position=await to_thread(context.log.rows.last_position),
        projections=[
            api.ProjectionStatus(
                name=it.name, position=it.position, error=it.failure.code if it.failure else None
            )
            for it in models.values()
        ],
        signing_refusal=str(refusal) if refusal else None,
    )


@handles(api.CHECK_HISTORY)
def check_history(context: Context, query: api.CheckHistory) -> api.History:
    head = context.log.rows.head()
    # A new epoch may have begun after `since` and dropped events that came between the two.
    lost = query.since.partition(".")[0] not in ("", head.epoch)
    try:
        cursors.position_of_token(context.log, query.since)
    except (errors.TokenExpired, errors.InvalidArgument):
        lost = True
    return api.History(token=cursors.token(head) if head.position else "", lost=lost)


@handles(api.LIST_COMPONENTS)
async def list_components(context: Context, _query: api.ListComponents) -> api.Components:
    return context.backend.process.components()


@handles(api.RELOAD)
async def reload(context: Context, _command: api.Reload) -> api.Changes:
    record = partial(context.backend.access_log.reloaded, context.caller)
    return await context.backend.process.reload(record)


@handles(api.REPORT_RELOAD)
async def report_reload(context: Context, report: api.ReportReload) -> api.Reported:
    await context.backend.access_log.reloaded(context.caller, report)
    return api.Reported()
