"""Answers a page of actions. The index gives candidates, and the log says what each one did."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

from minutebook.api.actions import ActionPage, ActionQuery, AgentAction
from minutebook.domain import limits
from minutebook.domain.counting.identities import is_unique
from minutebook.domain.events import Claim
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.session import description
from minutebook.domain.session.events import MessageAppended
from minutebook.domain.session.lifecycle import DELETED
from minutebook.domain.values import from_micros, to_micros
from minutebook.projections.actions.calls import CallReader, Request
from minutebook.projections.actions.filters import Filter
from minutebook.projections.actions.index import KIND_BITS, Call, Index, MarkKind, Scan
from minutebook.projections.actions.rows import actions_of
from minutebook.projections.engine.projection import Reader
from minutebook.projections.inventory.current_sessions import current_sessions
from minutebook.projections.query_support.heirs import Heirs, readable
from minutebook.projections.query_support.owner_filter import (
    Condition,
    StoredNames,
    all_of,
    of_project,
    owner_condition,
)
from minutebook.projections.query_support.page_tokens import (
    page_token,
    parse_page_token,
    within_a_page,
)
from minutebook.projections.search.terms import key_for, keys_for
from minutebook.store.database import Dialect, marks
from minutebook.store.log.event_log import Log
from minutebook.store.lookups.contents import of_many_streams

_END = 2**62 - 1
_MOST_STEP_ROWS = 8192


class _Place(NamedTuple):
    """A call's time and id, and how many of its actions earlier pages have had."""

    at: int
    id: int
    skip: int = 0


def page_of(
    model: Reader,
    inventory: Reader,
    log: Log,
    scope: OwnerScope,
    query: ActionQuery,
    wanted: Filter,
) -> ActionPage:
    start = _Place(to_micros(query.until) - 1 if query.until else _END, _END)
    if query.page_token:
        start = _Place(*parse_page_token(query, query.page_token, len(start)))
    scan = _scan(log, scope, query, wanted, model.dialect)
    with model.read() as tx:
        found, rest = _Finder(Index(tx), log, scope, wanted).find(scan, start, query.page_size + 1)
    actions = within_a_page(_described(inventory, log, [it for _, it in found[: query.page_size]]))
    if found[len(actions) :]:
        rest = found[len(actions)][0]
    if rest is None:
        return ActionPage(actions=actions)
    token = page_token(query, *rest)
    return ActionPage(actions=actions, next_page_token=token, scanned_to=from_micros(rest.at))


def _scan(
    log: Log, scope: OwnerScope, query: ActionQuery, wanted: Filter, dialect: Dialect
) -> Scan:
    tests: list[Condition] = [("kinds & ? > 0", [sum({KIND_BITS[it] for it in wanted.kinds})])]
    if not scope.sees_held:
        tests.append(("is_former = 0", []))
    if query.project:
        project = "(SELECT project FROM sessions WHERE sessions.id = session_id)"
        tests.append(of_project(project, StoredNames(log, scope).name(query.project), dialect))
    since = to_micros(query.since) if query.since else -_END
    if wanted.session_id:
        return Scan(_whose(scope, wanted), "calls_of_session", None, since, tests)
    index = "calls_of_tenant" if scope.owners is None else "calls_of_owner"
    keys = None
    if wanted.has_key:
        each = keys_for(log, scope, scope.only_owner)
        keys = [term for key in each for term in wanted.terms(key).keys]
    return Scan(owner_condition(scope), index, keys, since, tests)


def _whose(scope: OwnerScope, wanted: Filter) -> Condition:
    ids = list(wanted.lineage or ())
    sessions = [(f"session_id IN ({marks(len(ids))})", ids)] if ids else []
    return all_of([owner_condition(scope), *sessions])


class _Finder:
    def __init__(self, index: Index, log: Log, scope: OwnerScope, wanted: Filter) -> None:
        self._index = index
        self._log = log
        self._scope = scope
        self._wanted = wanted
        self._terms: dict[str, list[str]] = {}
        self._heirs = Heirs(log, scope)
        self._forks = {
            id_: (wanted.session_id, last)
            for id_, last in (wanted.lineage or {}).items()
            if id_ != wanted.session_id
        }
        """For each session that is seen through a fork, the fork and the last version it has."""

    def find(
        self, scan: Scan, start: _Place, count: int
    ) -> tuple[list[tuple[_Place, AgentAction]], _Place | None]:
        """Returns at least `count` actions if time allows, and where to go on if calls remain."""
        deadline, found = time.monotonic() + limits.SCAN_SECONDS.value, []
        for ids, rest in self._steps(scan, start, count):
            for call, actions in self._actions(self._index.calls(ids)):
                skip = start.skip if call.id == start.id else 0
                numbered = list(enumerate(actions))[skip:]
                found += [(_Place(call.at, call.id, number), it) for number, it in numbered]
                if len(found) >= count:
                    return found, None
            if time.monotonic() >= deadline:
                return found, rest
        return found, None

    def _steps(
        self, scan: Scan, start: _Place, size: int
    ) -> Iterator[tuple[list[int], _Place | None]]:
        """Yields up to `size` candidates at a time, with the place after them."""
        count = size
        while True:
            rows, ids = self._index.scan(scan, start[:2], count), []
            for at, id_, terms in rows:
                start = _Place(at, id_ - 1)
                if terms and self._has_terms(terms):
                    ids.append(id_)
                if len(ids) == max(size, limits.DEFAULT_PAGE_SIZE):
                    yield ids, start
                    ids = []
            if len(rows) < count:
                yield ids, None
                return
            yield ids, start
            count = min(count * 4, _MOST_STEP_ROWS)

    def _has_terms(self, found: str) -> bool:
        owner = found[: found.index(" ")]
        if owner not in self._terms:
            has_terms = self._wanted.file or self._wanted.commit
            key = key_for(self._log, self._scope.tenant, owner) if has_terms else None
            self._terms[owner] = (
                [it for some in self._wanted.terms(key) for it in some] if key else []
            )
        return all(map(found.__contains__, self._terms[owner]))

    def _actions(self, calls: list[Call]) -> Iterator[tuple[Call, list[AgentAction]]]:
        index, wanted, reader = self._index, self._wanted, CallReader(self._log)
        calls = self._visible(calls)
        reader.load((it.session_id, it.version) for it in calls)
        harnesses, matching = index.harnesses({it.session_id for it in calls}), []
        for call in calls:
            request = reader.request(call, harnesses[call.session_id])
            if request and wanted.by_request(request.effects):
                matching.append((call, request))
        marked = index.marks((call for call, _ in matching), *get_args(MarkKind))
        reader.load((it.session_id, at) for it, _ in matching for at in marked[it.id].values())
        for call, request in matching:
            fork_id, last = self._forks.get(call.session_id, (None, _END))
            seen = {kind: version for kind, version in marked[call.id].items() if version <= last}
            actions = list(actions_of(reader, call, request, seen, wanted))
            if actions and not (call.is_copy and self._has_original(reader, call, request)):
                yield call, [it.changed({"inherited_by": fork_id}) for it in actions]

    def _visible(self, calls: Sequence[Call]) -> list[Call]:
        """Leaves out hidden sessions and former calls, unless a fork or a hold shows them."""
        log, ids = self._log, {it.session_id for it in calls} - self._forks.keys()
        for id_ in log.claims.holders({Claim(DELETED, id_) for id_ in ids}).values():
            if not (self._scope.sees_held and readable(log, self._scope, id_)):
                self._forks[id_] = self._heirs.of(id_) or ("", 0)
        edited = filter(None, map(log.load, {it.session_id for it in calls if it.is_former}))
        guarded = {it.id for it in edited if it.collected or log.is_preserved(it)}
        shown = (it for it in calls if it.place <= self._forks.get(it.session_id, ("", _END))[1])
        return [it for it in shown if not it.is_former or it.session_id in guarded]

    def _has_original(self, reader: CallReader, copy: Call, request: Request) -> bool:
        """Whether the caller can see the same call as an original, or as an earlier copy."""
        # A call that only telemetry had counted before is no copy of another with its plain id.
        is_sure = request.event.facts_as(MessageAppended).inherited or is_unique(copy.call_id)
        for other in self._index.namesakes(copy, _whose(self._scope, self._wanted)):
            is_first = other.id < copy.id or not other.is_copy
            if is_first and (is_sure or other.at == copy.at) and self._visible([other]):
                theirs = reader.request(other, request.harness)
                # The original's file may have ended before the result that names a commit.
                is_whole = not self._wanted.commit or self._index.marks([other], "result")[other.id]
                if theirs and theirs.arguments == request.arguments and is_whole:
                    return True
        return False


def _described(
    inventory: Reader, log: Log, actions: Sequence[AgentAction]
) -> Iterator[AgentAction]:
    """Adds what each action's session is now."""
    ids = {it.inherited_by or it.session_id for it in actions}
    sessions = current_sessions(inventory, log, ids)
    refs = {(it.title.stream_id, it.title.version) for it in sessions.values() if it.title}
    contents = of_many_streams(
        log, refs | {(it.id, it.project_version) for it in sessions.values()}
    )
    about = {}
    for id_, session in sessions.items():
        project = session.origin.project
        about[id_] = {
            "title": description.title(session, contents),
            "project": project and description.names(session, contents).get(project, project),
            "deleted": session.deleted,
        }
    return (it.changed(about[it.inherited_by or it.session_id]) for it in actions)
