"""`UnitOfWork`: collects one command's new events and commit conditions for a single commit."""

import secrets
import uuid
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from minutebook.domain.events import Caller, Change, Claim, Event, Facts
from minutebook.domain.messages import Blob
from minutebook.domain.session.events import SessionCreated
from minutebook.domain.session.lifecycle import kinship
from minutebook.store.keys.sealing import Key, KeyWrapper
from minutebook.store.log.blobs import blob_id
from minutebook.store.log.commit_conditions import BlobStored, CommitConditions
from minutebook.store.log.mapper import Draft


class UnitOfWork:
    def __init__(self, caller: Caller) -> None:
        self.drafts: list[Draft] = []
        self.conditions = CommitConditions()
        self.caller = caller
        self._command_id = secrets.token_hex(8)

    def start(self, key: Key, master: KeyWrapper, change: Change) -> None:
        """Begin a stream with the key's id. Its first event holds a commitment to the key."""
        wrapped = master.wrap(key)
        self.conditions.new_keys = [*self.conditions.new_keys, wrapped]
        self._add(key, 1, change, key.commitment)
        if isinstance(change.facts, SessionCreated):
            self.conditions.claims += [
                (claim, claim.scope) for claim in kinship(key.id, change.facts)
            ]

    def extend(self, key: Key, version: int, changes: Iterable[Change]) -> None:
        """Continue the key's stream, which must still be at `version` when this commits."""
        for next_version, change in enumerate(changes, start=version + 1):
            self._add(key, next_version, change, None)

    def note(self, facts: Facts, stream_id: str = "", version: int = 1, **header: Any) -> None:
        """Add an event that has no content and so needs no key. By default it starts a stream."""
        event = self._event(stream_id or str(uuid.uuid4()), version, facts)
        self.drafts.append(Draft(event._replace(**header), None, None))

    def exchange_claims(self, holder: str, before: set[Claim], after: set[Claim]) -> None:
        """Drop the claims that are only in `before`, and take those that are only in `after`."""
        self.conditions.drops += before - after
        self.conditions.claims += [(claim, holder) for claim in after - before]

    def _add(self, key: Key, version: int, change: Change, commitment: str | None) -> None:
        blobs = self._require_blobs(key, change.blobs) if change.blobs else ()
        for claim in change.claims:
            self.conditions.claims.append((claim, key.id))
        self.conditions.claims += change.claims_with_holders
        self.conditions.drops += change.drops
        event = self._event(
            key.id, version, change.facts, change.occurred_at, change.run_id, commitment, blobs
        )
        if change.actor:
            event = event._replace(actor=change.actor)
        self.drafts.append(Draft(event, change.content, key))

    def _require_blobs(self, key: Key, blobs: Iterable[Blob]) -> tuple[str, ...]:
        """Adds a guard for each blob, and returns their ids."""
        stored = [BlobStored(key.id, blob_id(key, it), it.size) for it in dict.fromkeys(blobs)]
        self.conditions.guards += stored
        return tuple(guard.blob_id for guard in stored)

    def _event(
        self,
        stream_id: str,
        version: int,
        facts: Facts,
        occurred_at: datetime | None = None,
        run_id: str | None = None,
        key_commitment: str | None = None,
        blobs: tuple[str, ...] = (),
    ) -> Event:
        caller, kind = self.caller, type(facts)
        # Positional arguments, since matching so many keywords would double the time.
        return Event(
            stream_id,
            version,
            kind.type,
            kind.schema_version,
            caller.tenant,
            caller.owner,
            caller.actor,
            self._command_id,
            facts,
            occurred_at,
            run_id,
            None,
            caller.trace_id,
            key_commitment,
            blobs,
        )
