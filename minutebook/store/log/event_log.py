"""`Log`, the `eventsourcing` application: reads and commits events, and loads aggregates."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeVar, cast

from eventsourcing.application import AggregateNotFoundError, Application, Cache
from eventsourcing.persistence import EventStore
from eventsourcing.utils import Environment, EnvType

from minutebook.domain import limits
from minutebook.domain.aggregate import Aggregate
from minutebook.domain.aggregate_types import fold
from minutebook.domain.errors import BlobNotFound, SessionNotFound
from minutebook.domain.events import Content, Event
from minutebook.domain.messages import Blob
from minutebook.domain.name_hasher import NameHasher, OwnerNameHasher
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.privacy.erasure import holds_on, label_holds_of, protecting
from minutebook.domain.privacy.retention import minimum_retention_of
from minutebook.domain.secrets.events import ContentMasked
from minutebook.domain.session.events import ContentRedacted, ContentReplaced, SessionDeleted
from minutebook.domain.session.lifecycle import ever_below, ever_keyed
from minutebook.domain.session.state import Session
from minutebook.domain.values import from_micros
from minutebook.store.database import Database
from minutebook.store.keys.keyring import Keyring
from minutebook.store.keys.sealing import Key, KeyWrapper
from minutebook.store.log.blobs import BlobStore, blob_id
from minutebook.store.log.claims import Claims
from minutebook.store.log.commit_batch import Placed, Refusal, Write
from minutebook.store.log.commit_conditions import Remembered
from minutebook.store.log.mapper import EventMapper, Row, parse_content, place_of
from minutebook.store.log.recorder import Recorder
from minutebook.store.log.rows import LogRows
from minutebook.store.log.snapshots import Snapshot, SnapshotMapper, SnapshotRecorder
from minutebook.store.lookups.label_holds import LabelHolds
from minutebook.store.otlp_staging import OtlpStaging
from minutebook.store.people_names import PeopleNames
from minutebook.store.runners import Runners

A = TypeVar("A", bound=Aggregate)
Ref = tuple[str, int]
"""(stream id, version)"""

_SCAN_EVENTS = 256


def system_micros() -> int:
    return time.time_ns() // 1000


class Log(Application[str]):
    recorder: Recorder
    mapper: EventMapper
    snapshots: EventStore[str]

    # The library would fast-forward a frozen aggregate on each read and then drop the result.
    env = {
        "IS_SNAPSHOTTING_ENABLED": "y",
        "AGGREGATE_CACHE_MAXSIZE": str(limits.CACHED_SESSIONS.value),
        "AGGREGATE_CACHE_FASTFORWARD": "n",
        "DEEPCOPY_FROM_AGGREGATE_CACHE": "n",
    }

    def __init__(
        self,
        database: Database,
        master: KeyWrapper,
        clock_micros: Callable[[], int] = system_micros,
    ) -> None:
        self.database = database
        self.rows = LogRows(database)
        self.claims = Claims(database)
        self.names = PeopleNames(database)
        self.keys = Keyring(database, master)
        self.blobs = BlobStore(database, clock_micros)
        self.runners = Runners(database, clock_micros)
        self.otlp = OtlpStaging(database, clock_micros)
        self._clock_micros = clock_micros
        super().__init__()
        self._cache = cast("Cache[str, Aggregate]", self.repository.cache)

    def construct_env(self, name: str, env: EnvType | None = None) -> Environment:
        """Ignore `os.environ`, since a program that embeds us may configure the library there."""
        return Environment(name, type(self).env)

    def construct_mapper(self) -> EventMapper:
        return EventMapper()

    def construct_recorder(self) -> Recorder:
        return Recorder(self.database, self._clock_micros)

    def construct_snapshot_store(self) -> EventStore[str]:
        return EventStore(SnapshotMapper(), SnapshotRecorder(self.database))

    def now(self) -> datetime:
        return from_micros(self._clock_micros())

    # Writing

    def commit(self, writes: Sequence[Write]) -> list[Placed | Refusal]:
        """Commit in one blocking transaction. Commands use a `Committer`, which batches them."""
        return self.recorder.insert_group(writes)

    def begin_epoch(self, epoch: str, write: Write) -> None:
        self.recorder.begin_epoch(epoch, write)

    def remembered(self, idempotency_digest: bytes) -> Remembered | None:
        """The outcome of the command that first used an idempotency key, unless it has expired."""
        return self.recorder.remembered(idempotency_digest)

    def forget_expired_keys(self) -> None:
        self.recorder.forget_expired_keys()

    # Aggregates

    def owned(
        self,
        kind: type[A],
        scope: OwnerScope,
        stream_id: str,
        *,
        fresh: bool = True,
        deleted: bool = False,
    ) -> A:
        """Loads an aggregate, and raises `kind.missing` unless it is in the scope.

        Without `fresh`, the result may come from the cache and lack another process's events.
        With `deleted`, a deleted aggregate is returned too.
        """
        found = self.aggregate(stream_id, fresh=fresh)
        if not isinstance(found, kind) or not scope.covers(found):
            raise kind.missing
        if scope.is_collector and not (isinstance(found, Session) and found.collected):
            raise kind.missing
        if found.deleted and not (deleted or self._shows_deleted(scope, found)):
            raise kind.missing
        return found

    def _shows_deleted(self, scope: OwnerScope, found: Aggregate) -> bool:
        is_kept = isinstance(found, Session) and found.kept
        if not scope.sees_held or found.key_destroyed:
            return scope.is_collector and is_kept
        return is_kept or self.is_preserved(found)

    def is_preserved(self, found: Aggregate) -> bool:
        """Whether a hold or a minimum retention keeps its owner from hiding it from overseers."""
        return self.is_held([minimum_retention_of(found.tenant), *self.hold_scopes(found)])

    def session(
        self, scope: OwnerScope, session_id: str, *, fresh: bool = True, deleted: bool = False
    ) -> Session:
        return self.owned(Session, scope, session_id, fresh=fresh, deleted=deleted)

    def hold_scopes(self, found: Aggregate) -> list[str]:
        """The claim scopes to check for a legal hold that covers this aggregate."""
        if not isinstance(found, Session):  # Only a session inherits holds, from its parents.
            return [holds_on(found.id), holds_on(found.owner)]
        spawners: dict[str, Session] = {}
        child = found
        while (parent := self.spawner(child)) and parent.id not in spawners:
            spawners[parent.id] = child = parent
        by_label = [label_holds_of(found.tenant)] * LabelHolds(self, found.tenant).covers(found)
        return protecting(found, spawners.values()) + by_label

    def spawner(self, child: Session) -> Session | None:
        """A subagent's parent, even if it is deleted or erased.

        If the subagent names its parent only by session key, the parent is the earliest session
        with that key that was not already deleted when the subagent was created.
        """
        origin = child.origin
        if origin.relation != "subagent":
            return None
        if origin.parent_id:
            return self.load(origin.parent_id, fresh=False)
        ids = [child.id, *self._kin(ever_keyed(origin.parent_key or ""))]
        born = {id_: self.rows.of_stream(id_, limit=1)[0].id for id_ in ids}
        for parent in filter(None, map(self.load, sorted(ids[1:], key=born.__getitem__))):
            deletions = self.backwards(parent.id, parent.version, [SessionDeleted.type])
            if not parent.deleted or next(deletions).position > born[child.id]:
                return parent
        return None

    def spawned(self, parent_id: str | None, key: str | None) -> list[str]:
        """The ids of all subagents that a session has ever had.

        With no `parent_id`, return the subagents still waiting for a parent with session key `key`.
        """
        children = self._kin(ever_below(parent_id)) if parent_id else []
        for child in filter(None, map(self.load, self._kin(ever_below(key)) if key else ())):
            parent = self.spawner(child)
            if (parent.id if parent else None) == parent_id:
                children.append(child.id)
        return children

    def _kin(self, scope: str) -> list[str]:
        return [claim.digest for claim, _ in self.claims.in_scope(scope)]

    def is_held(self, scopes: Iterable[str]) -> bool:
        return any(self.claims.holders_in(scope, limit=1) for scope in scopes)

    def load(self, session_id: str, *, fresh: bool = True) -> Session | None:
        found = self.aggregate(session_id, fresh=fresh)
        return found if isinstance(found, Session) else None

    def aggregate(self, stream_id: str, *, fresh: bool = True) -> Aggregate | None:
        try:
            cached: Aggregate = self.repository.get(stream_id, projector_func=_project)
        except AggregateNotFoundError:
            return None
        if not fresh:
            return cached
        current = _project(cached, self.events.get(stream_id, gt=cached.version))
        if current is not cached:
            self._cache.put(stream_id, current)
        return current

    def cached(self, stream_id: str) -> Aggregate | None:
        """The cached aggregate, if any. It may be stale, since the database is not read."""
        with suppress(KeyError):
            return self._cache.get(stream_id)
        return None

    def as_of(self, aggregate: A, version: int) -> A:
        if version == aggregate.version:
            return aggregate
        past: Aggregate = self.repository.get(
            aggregate.id, version=version, projector_func=_project
        )
        return cast("A", past)

    def remember(self, aggregate: Aggregate) -> None:
        self._cache.put(aggregate.id, aggregate)

    def lineage(self, session: Session) -> Iterator[Ref]:
        """The session at its version, then each ancestor at the version that was forked."""
        yield session.id, session.version
        ancestor: Session | None = session
        while ancestor and (parent := ancestor.forked_from):
            yield parent.stream_id, parent.version
            ancestor = self.load(parent.stream_id, fresh=False)

    # Keys

    def key(self, stream_id: str) -> Key:
        key = self.keys.get(stream_id)
        if key is None:
            raise SessionNotFound
        return key

    def owner_name_hasher(self, owner: str) -> OwnerNameHasher:
        return OwnerNameHasher(self.key(owner).digest)

    def name_hasher(self, session: Session) -> NameHasher:
        return NameHasher(self.key(session.owner).digest, self.key(session.id).digest)

    # Events

    def read(
        self,
        after: int,
        limit: int,
        *,
        stop: int | None = None,
        owner: str | None = None,
        sealed: bool = True,
    ) -> list[Event]:
        """Events after a position. A page may be short, and is empty only at the end."""
        return self._events(
            self.rows.from_position(after + 1, limit, stop, owner=owner, sealed=sealed)
        )

    def last_event(self) -> Event:
        """The newest event. The log is never empty, since a caller is registered before it acts."""
        return self.read(self.rows.head().position - 1, 1)[0]

    def page(
        self, stream_id: str, after: int, limit: int, types: Sequence[str] = ()
    ) -> list[Event]:
        """A stream's events after a version. A page may be short, and is empty only at the end."""
        return self._events(
            self.rows.of_stream(stream_id, gt=after, limit=limit, sealed=True, topics=types)
        )

    def stream(
        self,
        stream_id: str,
        *,
        after: int = 0,
        up_to: int | None = None,
        types: Sequence[str] = (),
        sealed: bool = True,
    ) -> Iterator[Event]:
        while rows := self.rows.of_stream(
            stream_id, gt=after, lte=up_to, limit=_SCAN_EVENTS, sealed=sealed, topics=types
        ):
            yield from self._events(rows)
            after = rows[-1].originator_version

    def backwards(self, stream_id: str, version: int, types: Sequence[str]) -> Iterator[Event]:
        """Events newest first, without content. Pages start small, since most scans end early."""
        limit = 8
        while rows := self.rows.of_stream(
            stream_id, lte=version, desc=True, limit=limit, topics=types
        ):
            yield from self._events(rows)
            version, limit = rows[-1].originator_version - 1, min(limit * 4, _SCAN_EVENTS)

    def fetch(self, refs: Iterable[Ref]) -> dict[Ref, Event]:
        """The referenced events that exist, ordered by stream as in `refs`, then by version."""
        wanted = dict.fromkeys(refs)
        streams = {it: n for n, it in enumerate(dict.fromkeys(it for it, _ in wanted))}
        if len(streams) == 1:
            rows = self.rows.at_versions(min(streams), {version for _, version in wanted})
        else:
            rows = self.rows.of_many_streams(wanted) if wanted else []
            rows.sort(key=lambda row: (streams[str(row.originator_id)], row.originator_version))
        return {(event.stream_id, event.version): event for event in self._events(rows)}

    def of_type(self, stream_ids: Iterable[str], event_type: str) -> list[Event]:
        """These streams' events of one type, without content and in no order."""
        return self._events(self.rows.of_type(stream_ids, event_type))

    def contents(self, refs: Iterable[Ref]) -> dict[Ref, Content]:
        """The decrypted content of each referenced event that still has any."""
        opened = ((ref, self.open(event)) for ref, event in self.fetch(refs).items())
        return {ref: content for ref, content in opened if content}

    def open(self, event: Event, *, original: bool = False) -> Content | None:
        """The event's content, as any purge has masked it; None if it has none or it was erased."""
        holder, schema_version = event, event.schema_version
        if event.sealed is None and event.has_content and (found := self._replacement(event)):
            if not isinstance(facts := found.facts, ContentMasked):
                facts = found.facts_as(ContentReplaced)
            holder, schema_version = found, facts.content_schema
        key = self.keys.get(holder.stream_id) if holder.sealed else None
        if key is None or holder.sealed is None:
            return None
        plain = key.open(holder.sealed, place_of(holder.stream_id, holder.version, holder.type))
        return parse_content(plain, event.type, schema_version, original=original)

    def replacements(self, stream_id: str, versions: Collection[int]) -> dict[int, int]:
        """Maps each of these versions that a purge has masked to the version with its content."""
        only = f"={min(versions)}" if len(versions) == 1 else ""
        after, before = (f"{only}/", f"{only}0") if only else ("=", ">")
        claims = self.claims.in_scope(stream_id, after=after, before=before) if versions else []
        pairs = (claim.digest[1:].split("/") for claim, _ in claims)
        found = {int(replaced): int(replacement) for replaced, replacement in pairs}
        return {version: found[version] for version in versions if version in found}

    def blob_chunks(self, stream_id: str, blob: Blob) -> Iterator[bytes]:
        """Yield a blob's chunks. Ends early, without error, if it is erased during the read."""
        try:
            yield from self.blobs.chunks(self.key(stream_id), blob)
        except (SessionNotFound, BlobNotFound):
            self.keys.forget(stream_id)
            redactions = self.stream(stream_id, types=[ContentRedacted.type], sealed=False)
            removed = {id_ for event in redactions for id_ in event.facts_as(ContentRedacted).blobs}
            if (key := self.keys.get(stream_id)) and blob_id(key, blob) not in removed:
                raise

    def _replacement(self, event: Event) -> Event | None:
        if (known := self.cached(event.stream_id)) and known.key_destroyed:
            return None
        version = self.replacements(event.stream_id, [event.version]).get(event.version)
        return self.page(event.stream_id, version - 1, 1)[0] if version else None

    def _events(self, rows: Iterable[Row]) -> list[Event]:
        return [self.mapper.to_domain_event(row) for row in rows]


def _project(state: Aggregate | None, events: Iterable[Any]) -> Aggregate | None:
    for event in events:
        state = event.state if isinstance(event, Snapshot) else fold(state, event)
        if state is None:
            break
    return state
