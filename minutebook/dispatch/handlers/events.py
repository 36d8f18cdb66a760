"""Handlers that read events. `Dispatcher.watch` streams them."""

from minutebook.api import events as api
from minutebook.dispatch.context import Context
from minutebook.dispatch.registry import handles
from minutebook.stream import log_pages
from minutebook.stream.decrypted_events import open_events


@handles(api.LIST_EVENTS)
def list_events(context: Context, query: api.ListEvents) -> api.EventPage:
    session = context.session(query.session_id)
    events = context.log.page(session.id, query.after_version, query.page_size, query.types)
    return api.EventPage(events=open_events(context.log, events, sees_held=session.deleted))


@handles(api.READ_LOG)
def read_log(context: Context, query: api.ReadLog) -> api.LogPage:
    return log_pages.read_log(context.log, context.scope, query)
