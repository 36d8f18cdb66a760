"""Reads pages of the log in position order, without content, for one owner or a whole tenant."""

from fnmatch import fnmatchcase
from itertools import islice

from minutebook.api.events import AccessDetails, EventRecord, LogPage, ReadLog
from minutebook.domain import errors, limits
from minutebook.domain.event_types import EVENT_TYPES
from minutebook.domain.events import Event
from minutebook.domain.identity.events import Access, AccessContent
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.values import to_micros
from minutebook.store.log.event_log import Log
from minutebook.store.log.mapper import Row
from minutebook.store.lookups import event_indexes
from minutebook.stream import cursors
from minutebook.stream.decrypted_events import facts_of

_NOT_THE_FILTER = {"after", "after_position", "page_size", "owner", "export"}


def read_log(log: Log, scope: OwnerScope, query: ReadLog) -> LogPage:
    """Read one page, without content. It ends early once it has looked at a limit of events."""
    given = query.model_dump_json(exclude=_NOT_THE_FILTER, exclude_defaults=True)
    name = f"log:{scope.tenant}:{scope.name}:{given}"
    query = query.changed({"types": _expanded(query.types)})
    head = end = log.rows.head().position
    if query.after:
        after = cursors.position_of_cursor(log, query.after, name)
    elif query.after_position > head:
        raise errors.CursorExpired(f"The log ends at position {head}.")
    else:
        after = max(
            query.after_position,
            log.rows.last_before(to_micros(query.since), head) if query.since else 0,
        )
    if query.until:
        end = log.rows.last_before(to_micros(query.until), head)
    rows, reached = _likely_rows(log, scope, query, after, end)
    found = [(log.mapper.to_domain_event(row), len(row.state)) for row in rows]
    found = [it for it in found if _matches(it[0], scope, query)]
    is_detailed = scope.names.others == "names" and not query.export
    details = _access_details(log, [it for it, _ in found]) if is_detailed else {}
    records: list[EventRecord] = []
    size = 0
    for event, envelope_bytes in found:
        access = details.get(event.position)
        size += envelope_bytes * 2 + (len(access.model_dump_json()) if access else 0)
        if records and size > limits.PAGE_BYTES.value:
            reached = event.position - 1
            break
        record = facts_of(log, event)
        records.append(record.changed({"access": access}) if access else record)
    leaf = log.rows.leaf_at(reached)
    cursor = cursors.cursor(leaf[0], reached, leaf[1], name) if leaf else ""
    return LogPage(events=records, cursor=cursor, head=head, more=reached < end)


def _expanded(types: list[str]) -> list[str]:
    """Replaces each pattern with the types that it matches, so that the index by type applies."""
    found = []
    for given in types:
        matching = [it for it in EVENT_TYPES if fnmatchcase(it, given)] if "*" in given else [given]
        if not matching:
            raise errors.InvalidArgument(
                "types: a pattern matches no type of event. Write it like access.*", field="types"
            )
        found += matching
    return list(dict.fromkeys(found))


def _access_details(log: Log, events: list[Event]) -> dict[int, AccessDetails]:
    """Opens the audit events among these. They are the only content that a page of the log has."""
    audited = [it for it in events if isinstance(it.facts, Access)]
    sealed = [(it.stream_id, it.version) for it in audited if it.has_content]
    log.keys.get_many(stream_id for stream_id, _ in sealed)
    contents, details = log.contents(sealed), {}
    for event in audited:
        content = contents.get((event.stream_id, event.version))
        opened = content if isinstance(content, AccessContent) else AccessContent()
        details[event.position] = AccessDetails(
            of_owner=event.facts_as(Access).of_owner,
            source_address=opened.source_address,
            asked=opened.asked,
            erased=event.has_content and content is None,
        )
    return details


def _likely_rows(
    log: Log, scope: OwnerScope, query: ReadLog, after: int, end: int
) -> tuple[list[Row], int]:
    """Return at most a page of rows that may match, and the last position that was looked at."""
    owner, size, most = scope.only_owner, query.page_size, limits.SCANNED_EVENTS.value
    texts = [f'"{text}"' for text in (query.actor, query.session_id) if text]
    texts += [] if owner else [f'"tenant":"{scope.tenant}"']
    entries = event_indexes.matching(
        log, after, end, session_id=query.session_id, types=query.types, actor=query.actor
    )
    if entries is None:
        stop = min(end, after + most) if texts or query.types else end
        rows = log.rows.headers(after, stop, size, owner, query.types, texts)
        return rows, rows[-1].id if len(rows) == size else max(stop, after)
    rows, needles = [], [text.encode() for text in texts]
    batch, reached = size, after
    while most and len(rows) < size:
        if not (some := list(islice(entries, min(batch, most)))):
            return rows, max(end, after)
        rows += [
            row
            for row in log.rows.headers_at(
                [it.position for it in some if owner in (None, it.owner)]
            )
            if (not query.types or row.topic in query.types)
            and all(needle in row.state for needle in needles)
        ]
        batch, most, reached = limits.PAGE_MESSAGES.value, most - len(some), some[-1].position
    return (rows[:size], rows[size - 1].id) if len(rows) >= size else (rows, reached)


def _matches(event: Event, scope: OwnerScope, query: ReadLog) -> bool:
    # Match on the facts' session id for every event type, even an unknown one.
    about = (event.stream_id, getattr(event.facts, "session_id", None))
    return (
        event.tenant == scope.tenant
        and scope.covers(event)
        and query.actor in ("", event.actor)
        and (not query.session_id or query.session_id in about)
        and not (query.since and event.recorded_at < query.since)
    )
