"""Lists the secrets that were found, and says where a fingerprint's copies are."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import NamedTuple

from minutebook.api.secrets import ListSecrets, SecretPage, SecretRow
from minutebook.domain import errors
from minutebook.domain.events import Claim
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.secrets.rules import rules
from minutebook.domain.session.lifecycle import DELETED, forks_of
from minutebook.domain.values import from_micros
from minutebook.projections.engine.projection import Reader
from minutebook.projections.query_support.owner_filter import Condition, all_of, owner_condition
from minutebook.projections.query_support.page_tokens import page_token, parse_page_token
from minutebook.store.database import INDEX_LIMIT
from minutebook.store.log.event_log import Log, Ref
from minutebook.store.lookups import holds
from minutebook.store.lookups.kept import kept_or_held

_NEWEST = (2**62, 0)
_PAGE_ROWS = 500


class _Finding(NamedTuple):
    position: int
    number: int
    owner: str
    session_id: str
    version: int
    occurred_at: int
    fingerprint: str
    kind: str
    found_in: str

    def row(self) -> SecretRow:
        shown = {"found_in": self.found_in.split(), "occurred_at": from_micros(self.occurred_at)}
        return SecretRow.model_validate(self._asdict() | shown, extra="ignore")


def page(model: Reader, log: Log, scope: OwnerScope, query: ListSecrets) -> SecretPage:
    equal = {"fingerprint": query.fingerprint.strip().lower(), "kind": query.kind}
    conditions: list[Condition] = [(f"{name} = ?", [it]) for name, it in equal.items() if it]
    if query.session_id:
        lineage = list(log.lineage(log.session(scope, query.session_id)))
        inherited = " OR ".join(["(session_id = ? AND version <= ?)"] * len(lineage))
        conditions.append((f"({inherited})", [value for ref in lineage for value in ref]))
    before = parse_page_token(query, query.page_token, 2) if query.page_token else _NEWEST
    pages = _pages(model, scope, conditions, before, query.page_size + 1)
    shown = (it for some in pages for it in _visible(log, scope, some))
    found = list(islice(shown, query.page_size + 1))
    if query.kind and not found:
        _check_kind(query.kind)
    more = page_token(query, *found[-2][:2]) if len(found) > query.page_size else ""
    return SecretPage(secrets=[it.row() for it in found[: query.page_size]], next_page_token=more)


def _check_kind(kind: str) -> None:
    """A mistyped kind must not look like a clean record."""
    if kind not in (kinds := sorted({it.kind for it in rules()})):
        near = [it for it in kinds if kind.lower() in it] or get_close_matches(kind, kinds, 1, 0)
        raise errors.InvalidArgument(f"kind: no such kind; try {' or '.join(near)}.", field="kind")


def places_of(model: Reader, scope: OwnerScope, fingerprint: str) -> Iterator[Ref]:
    """Yields the events that have the secret, including those of hidden sessions."""
    for some in _pages(model, scope, [("fingerprint = ?", [fingerprint])], _NEWEST, _PAGE_ROWS):
        yield from ((it.session_id, it.version) for it in some)


def _pages(
    model: Reader,
    scope: OwnerScope,
    conditions: Sequence[Condition],
    before: Sequence[int],
    size: int,
) -> Iterator[list[_Finding]]:
    where, values = all_of([owner_condition(scope), *conditions])
    sql = (
        f"SELECT {', '.join(_Finding._fields)} FROM findings WHERE {where}"
        f" AND (position, number) < (?, ?) ORDER BY position DESC, number DESC {INDEX_LIMIT}"
    )
    while True:
        with model.read() as tx:
            found = list(map(_Finding._make, tx.execute(sql, [*values, *before, size]).fetchall()))
        yield found
        if len(found) < size:
            return
        before, size = found[-1][:2], max(size, _PAGE_ROWS)


def _visible(log: Log, scope: OwnerScope, found: list[_Finding]) -> list[_Finding]:
    """Leaves out a deleted session, unless a fork still shows it or the caller may see it."""
    hidden = set(log.claims.holders({Claim(DELETED, it.session_id) for it in found}).values())
    if hidden:
        forked = holds.occupied(log, map(forks_of, hidden))
        hidden = {id_ for id_ in hidden if forks_of(id_) not in forked}
    for owner in {it.owner for it in found if it.session_id in hidden and scope.sees_held}:
        own = {it.session_id for it in found if it.owner == owner} & hidden
        hidden -= kept_or_held(log, owner, own)
    return [it for it in found if it.session_id not in hidden]
