"""Runs purges. Each is recorded before it masks anything, so any process can resume it."""

import asyncio
import logging
import uuid
from asyncio import to_thread
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from minutebook.commands.executor import Executor
from minutebook.commands.secrets.purge_walk import PurgeWalk
from minutebook.domain import errors, limits
from minutebook.domain.events import Caller, Event
from minutebook.domain.failures import failure_log_fields
from minutebook.domain.owner_scope import OwnerScope
from minutebook.domain.secrets import events as rules
from minutebook.domain.secrets.detection import SHORTEST_BYTES, secrets_in
from minutebook.domain.secrets.escapes import unescaped
from minutebook.domain.secrets.events import PurgeCompleted, PurgeLifted, PurgeStarted
from minutebook.domain.secrets.rules import PRIVATE_KEY
from minutebook.domain.secrets.traces import MASK
from minutebook.store.keys.secret_digests import SecretDigests
from minutebook.store.log.event_log import Log, Ref
from minutebook.store.log.unit_of_work import UnitOfWork
from minutebook.store.lookups.minimum_retention import check_wide_erasure
from minutebook.store.lookups.secret_scans import secrets_of
from minutebook.store.lookups.session_content import bodies_of, chunk_bodies

Confirm = Callable[[OwnerScope, int], Awaitable[None]]
"""Waits until the read models have dropped what was removed up to a position, or raises."""

_READ_COPIES = 200
_SHORT_TEXT_CHARS = 16
_logger = logging.getLogger("minutebook")


class Target(NamedTuple):
    """What to purge. It stays in memory only."""

    fingerprint: str
    texts: set[bytes]
    most_events: int | None = None


def target_of_text(log: Log, tenant: str, text: str, *, even_if_common: bool) -> Target:
    """A text in which the scanner sees no secret may be a common word, and so gets a limit."""
    data = text.strip().encode()
    if len(plain := unescaped(data)) < SHORTEST_BYTES or plain in MASK + b"*" * len(plain):
        raise errors.InvalidArgument(
            f"text: it must have at least {SHORTEST_BYTES} characters, and not be the mask itself.",
            field="text",
        )
    secrets = secrets_in(data)
    texts = {data, *(line for it in secrets if it.kind == PRIVATE_KEY for line in it.texts)}
    is_short = len(plain.decode(errors="replace")) < _SHORT_TEXT_CHARS
    limit = limits.PURGED_SHORT_TEXT_EVENTS if is_short else limits.PURGED_TEXT_EVENTS
    most_events = None if secrets or even_if_common else limit.value
    return Target(SecretDigests(log, tenant).fingerprint(plain), texts, most_events)


def target_at(log: Log, tenant: str, fingerprint: str, places: Iterable[Ref]) -> Target:
    """Reads a secret from where it was found. Copies of a key may differ in the lines they have."""
    digests, texts = SecretDigests(log, tenant), set[bytes]()
    for number, place in enumerate(places):
        for event in log.fetch([place]).values():
            for body in (*bodies_of(log, event), *chunk_bodies(log, event)):
                for secret in secrets_of(log, body):
                    if digests.fingerprint(secret.identity) == fingerprint:
                        if secret.kind != PRIVATE_KEY:
                            return Target(fingerprint, set(secret.texts))
                        texts.update(secret.texts)
        if texts and (number >= _READ_COPIES or len(texts) > _READ_COPIES):
            break
    if not texts:
        raise errors.SecretNotFound
    return Target(fingerprint, texts)


def beginning(caller: Caller, facts: PurgeStarted, purge_id: str) -> UnitOfWork:
    pending = UnitOfWork(caller)
    pending.note(facts, purge_id)
    pending.conditions.claims.append((rules.under_way(caller, facts), purge_id))
    return pending


def completion(log: Log, started: Event, outcome: Callable[[], PurgeCompleted]) -> UnitOfWork:
    pending = UnitOfWork(rules.purger(started, started.owner))
    if not log.page(started.stream_id, 1, 1):  # Another process may have been first.
        pending.note(outcome(), started.stream_id, 2)
        pending.conditions.releases = [(rules.PURGING, started.stream_id)]
    return pending


def lifting(log: Log, caller: Caller, purge_id: str) -> UnitOfWork:
    """Drops a purge's bar, and those of earlier and later purges of the same text in its scope."""
    started, last = log.page(purge_id, 0, 1)[0], next(log.backwards(purge_id, 2**62, ()))
    if last.version == 1:
        raise errors.InvalidArgument("The purge is still under way; lift it once it is complete.")
    pending, fingerprint = UnitOfWork(caller), started.facts_as(PurgeStarted).fingerprint
    barring = log.claims.holders_in(rules.bar(started).scope)
    for other in log.fetch((id_, 1) for id_ in barring).values():
        if other.facts_as(PurgeStarted).fingerprint == fingerprint:
            pending.conditions.drops.append(rules.bar(other))
    if pending.conditions.drops:
        pending.note(PurgeLifted(), purge_id, last.version + 1)
    return pending


class Purges:
    def __init__(self, log: Log, executor: Executor, confirm: Confirm) -> None:
        self._log = log
        self._executor = executor
        self._confirm = confirm
        self._running: dict[str, asyncio.Task[None]] = {}

    async def start(
        self, caller: Caller, scope: OwnerScope, target: Target, *, with_reason: bool
    ) -> str:
        """Records a purge and returns its id, or the id of the same purge if that is under way."""
        purge_id = ""

        def decide() -> UnitOfWork:
            nonlocal purge_id
            facts = PurgeStarted(
                fingerprint=target.fingerprint,
                traces=SecretDigests(self._log, caller.tenant).sealed_traces(target.texts),
                whole_tenant=scope.owners is None,
                by_admin=caller.role == "admin",
                with_reason=with_reason,
                most_events=target.most_events,
            )
            overrides = facts.by_admin and with_reason
            check_wide_erasure(self._log, replace(caller, overrides_retention=overrides))
            running = self._log.claims.holders([rules.under_way(caller, facts)])
            purge_id = next(iter(running.values()), str(uuid.uuid4()))
            return UnitOfWork(caller) if running else beginning(caller, facts, purge_id)

        await self._executor.commit_with_retry(decide)
        self._carry_on(purge_id)
        return purge_id

    async def lift(self, caller: Caller, purge_id: str) -> None:
        await self._executor.commit_with_retry(partial(lifting, self._log, caller, purge_id))

    async def wait(self, purge_id: str, seconds: float) -> bool:
        """Waits a while for this process's work on the purge. Returns False if it has none.

        A purge reads all of its scope twice, so it can take longer than any call may.
        """
        if (task := self._running.get(purge_id)) is None:
            return False
        if (await asyncio.wait([task], timeout=seconds))[0] and not task.cancelled():
            task.result()
        return True

    async def finish_all(self) -> None:
        """Resumes the purges that are not complete, without waiting for them."""
        for purge_id in await to_thread(self._log.claims.holders_in, rules.PURGING):
            self._carry_on(purge_id)

    async def close(self) -> None:
        for task in (tasks := list(self._running.values())):
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def carry_out(self, started: Event) -> None:
        walk = await to_thread(PurgeWalk, self._log, self._executor, started)
        await walk.run()
        with suppress(errors.ProjectionBehind, errors.StreamParked, errors.Overloaded):
            await self._confirm(walk.scope, await to_thread(self._log.rows.last_position))
            completing = partial(completion, self._log, started, walk.outcome)
            await self._executor.commit_with_retry(completing)

    def _carry_on(self, purge_id: str) -> None:
        async def run() -> None:
            started, *completed = await to_thread(self._log.page, purge_id, 0, 2)
            if not completed:
                await self.carry_out(started)

        if purge_id not in self._running:
            self._running[purge_id] = task = asyncio.create_task(run())
            task.add_done_callback(partial(self._ended, purge_id))

    def _ended(self, purge_id: str, task: asyncio.Task[None]) -> None:
        del self._running[purge_id]
        if not task.cancelled() and (error := task.exception()):
            _logger.warning("purge_postponed", extra=failure_log_fields(error))
