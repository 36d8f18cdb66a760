"""Masks purged texts in OTLP records, which wait outside the log until they are assembled.

An exporter repeats a conversation's history in each request. That history must be masked as the
stored messages were, or the two would no longer match.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from minutebook.commands.secrets.barred_texts import barred
from minutebook.domain.events import Caller
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.privacy.erasure import holds_below, holds_on
from minutebook.domain.secrets.masking import Masker
from minutebook.domain.secrets.traces import Finder
from minutebook.formats.otlp.observations import Observation
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.label_holds import LabelHolds

_SAID = ("output", "arguments", "result", "error", "kept")
_HISTORY = ("system", "history")
"""A staged record has only an id in these fields, since its messages are staged apart."""
_KEYWORDS = ("type", "role", "call_id")


def mask_arriving(
    log: Log, caller: Caller, observations: Iterable[Observation]
) -> Iterable[Observation]:
    finder = barred(log, caller.tenant, caller.owner, collected=caller.role == "collector")
    if finder is None or _has_holds(log, caller.tenant, caller.owner):
        return observations
    masker = Masker(finder, _KEYWORDS)

    def masked(seen: Observation) -> Observation:
        fields = {name: getattr(seen, name) for name in (*_SAID, *_HISTORY)}
        if not finder.occurs_in(json.dumps(fields).encode()):
            return seen
        return replace(seen, **{name: masker.masked(it) for name, it in fields.items()})

    return map(masked, observations)


def mask_staged(log: Log, scope: OwnerScope, finder: Finder, *, collected: bool) -> None:
    """Without `collected`, what a collector sent is left as it is."""
    owners = log.otlp.owners(scope.tenant)
    for owner in owners if scope.owners is None else scope.owners.intersection(owners):
        if (key := log.keys.get(owner)) and not _has_holds(log, scope.tenant, owner):
            change = partial(_masked_json, Masker(finder, _KEYWORDS))
            log.otlp.rewrite(key, change, but_role="" if collected else "collector")


def _masked_json(masker: Masker, data: bytes) -> bytes:
    if not masker.finder.occurs_in(data):
        return data
    stored = json.loads(data)
    if isinstance(stored, list):  # It is a message, after the id of the message before it.
        return json.dumps([stored[0], masker.masked(stored[1])]).encode()
    said = {name: masker.masked(stored[name]) for name in _SAID}
    return json.dumps(stored | said).encode()


def _has_holds(log: Log, tenant: str, owner: str) -> bool:
    """A record's session is not known yet, so a hold on any of the owner's sessions keeps it.

    If its session is not held, the text is still masked when the record is appended.
    """
    scopes = [holds_on(owner), holds_below(owner)]
    return log.is_held(scopes) or LabelHolds(log, tenant).may_cover_any_of(owner)
