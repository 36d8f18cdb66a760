"""Finds the audited reads whose recorded question has to go in an erasure."""

import re
from collections.abc import Callable, Iterator

from minutebook.domain.events import Caller, Event
from minutebook.domain.identity.events import Access, AccessContent, questions_of
from minutebook.domain.privacy.erasure import ErasureDetails
from minutebook.store.log.event_log import Log

_PAGE_EVENTS = 500


def about_person(log: Log, person: Caller) -> list[str]:
    """The questions that were asked of the data of `person.owner`, or that name that person."""
    sql = "SELECT subject, name, email FROM directory WHERE id = ?"
    names = [re.escape(it) for row in log.database.rows(sql, [person.owner]) for it in row if it]
    mention = re.compile(rf"(?<!\w)(?:{'|'.join(names)})(?!\w)", re.IGNORECASE)

    def is_about(event: Event, text: str) -> bool:
        is_theirs = event.facts_as(Access).of_owner == person.owner
        return is_theirs or bool(names and mention.search(text))

    return matching(log, person.tenant, is_about)


def about_labels(log: Log, started: Event) -> list[str]:
    """The questions that filter by a label of this erasure, or that search for just its value."""
    details = log.contents([(started.stream_id, 1)]).get((started.stream_id, 1))
    labels = details.labels if isinstance(details, ErasureDetails) else {}
    texts = {it.casefold() for key, value in labels.items() for it in (value, f"{key}={value}")}
    return matching(log, started.tenant, lambda _, text: text.strip().casefold() in texts)


def matching(log: Log, tenant: str, matches: Callable[[Event, str], bool]) -> list[str]:
    """The ids of the audit streams for which `matches` holds, given each text that was asked."""
    found, after = [], ""
    while ids := log.claims.holders_in(questions_of(tenant), _PAGE_EVENTS, after):
        log.keys.get_many(ids)
        for event in log.fetch((id_, 1) for id_ in ids).values():
            content = log.open(event)
            asked = content.asked if isinstance(content, AccessContent) else None
            if any(matches(event, text) for text in _texts(list((asked or {}).values()))):
                found.append(event.stream_id)
        after = ids[-1]
    return found


def _texts(value: object) -> Iterator[str]:
    """Yields the strings in a JSON value. A label is given as KEY=VALUE, as people type it."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _texts(f"{key}={item}" if isinstance(item, str) else item)
