"""One command's decided changes, given their headers and gathered for a single commit."""

import secrets
from collections.abc import Iterable

from minutebook.domain.events import Caller, Change, Event
from minutebook.store.blobs import blob_id
from minutebook.store.mapper import Draft
from minutebook.store.sealing import Key, MasterKey
from minutebook.store.terms import BlobStored, Terms, WrappedKey


class Pending:
    def __init__(self, caller: Caller) -> None:
        self.drafts: list[Draft] = []
        self.terms = Terms()
        self._caller = caller
        self._command_id = secrets.token_hex(8)

    def start(self, key: Key, master: MasterKey, change: Change) -> None:
        """Begin the stream that has the key's id. Its first event commits to the key."""
        self.terms.new_keys = [
            *self.terms.new_keys,
            WrappedKey(key.id, master.id, master.wrap(key)),
        ]
        self._add(key, 1, change, key.commitment)

    def extend(self, key: Key, version: int, changes: Iterable[Change]) -> None:
        """Continue the key's stream, which must still be at `version` when this commits."""
        for next_version, change in enumerate(changes, start=version + 1):
            self._add(key, next_version, change, None)

    def _add(self, key: Key, version: int, change: Change, commitment: str | None) -> None:
        blobs = []
        for blob in dict.fromkeys(change.blobs):
            blobs.append(blob_id(key, blob))
            self.terms.guards.append(BlobStored(key.id, blobs[-1], blob.size))
        for claim in change.claims:
            self.terms.claims.append((claim, key.id))
        event = Event(
            stream_id=key.id,
            version=version,
            type=change.facts.type,
            schema_version=change.facts.schema_version,
            tenant=self._caller.tenant,
            owner=self._caller.owner,
            actor=self._caller.actor,
            command_id=self._command_id,
            facts=change.facts,
            occurred_at=change.occurred_at,
            run_id=change.run_id,
            trace_id=self._caller.trace_id,
            key_commitment=commitment,
            blobs=tuple(blobs),
        )
        self.drafts.append(Draft(event, change.content, key))
