-- docs/reference/storage-format.md describes every column. Times are microseconds since 1970, in UTC.

CREATE TABLE migrations (number INTEGER PRIMARY KEY);

CREATE TABLE epochs (
    number INTEGER PRIMARY KEY,
    epoch  TEXT NOT NULL UNIQUE
) STRICT;

INSERT INTO epochs VALUES (1, lower(hex(randomblob(16))));

-- stream_id, version, type and owner repeat what the envelope says, for the indexes.
CREATE TABLE events (
    position       INTEGER PRIMARY KEY,
    epoch_number   INTEGER NOT NULL,
    recorded_at    INTEGER NOT NULL,
    stream_id      TEXT NOT NULL,
    version        INTEGER NOT NULL,
    type           TEXT NOT NULL,
    owner          TEXT NOT NULL,
    envelope       BLOB NOT NULL,
    content_digest BLOB,
    leaf_hash      BLOB NOT NULL,
    UNIQUE (stream_id, version)
) STRICT;

CREATE INDEX events_by_owner ON events (owner, position);

CREATE TRIGGER events_are_never_updated BEFORE UPDATE ON events
BEGIN SELECT RAISE(ABORT, 'the log never changes'); END;

CREATE TRIGGER events_are_never_deleted BEFORE DELETE ON events
BEGIN SELECT RAISE(ABORT, 'the log never changes'); END;

-- INSERT OR REPLACE deletes without firing the trigger above.
CREATE TRIGGER events_are_never_replaced BEFORE INSERT ON events
WHEN NEW.position != 1 + coalesce((SELECT max(position) FROM events), 0)
  OR EXISTS (SELECT 1 FROM events WHERE stream_id = NEW.stream_id AND version = NEW.version)
BEGIN SELECT RAISE(ABORT, 'the log never changes'); END;

CREATE TABLE contents (
    position INTEGER PRIMARY KEY,
    sealed   BLOB NOT NULL
) STRICT;

-- A destroyed key keeps its row, with no wrapped bytes: that tells erasure from loss.
CREATE TABLE keys (
    key_id    TEXT PRIMARY KEY,
    master_id TEXT NOT NULL,
    wrapped   BLOB
) STRICT, WITHOUT ROWID;

CREATE TABLE claims (
    scope  TEXT NOT NULL,
    digest TEXT NOT NULL,
    holder TEXT,  -- NULL where the scope is the holder's own stream id
    PRIMARY KEY (scope, digest)
) STRICT, WITHOUT ROWID;

CREATE INDEX claims_by_holder ON claims (holder) WHERE holder IS NOT NULL;

CREATE TABLE idempotency (
    digest        BLOB PRIMARY KEY,
    fingerprint   BLOB NOT NULL,
    stream_id     TEXT NOT NULL,
    first_version INTEGER NOT NULL,
    version       INTEGER NOT NULL,
    position      INTEGER NOT NULL,
    recorded_at   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX idempotency_by_age ON idempotency (recorded_at);

CREATE TABLE blobs (
    stream_id  TEXT NOT NULL,
    blob_id    TEXT NOT NULL,
    size       INTEGER NOT NULL,
    state      TEXT NOT NULL CHECK (state IN ('uploading', 'complete', 'referenced')),
    touched_at INTEGER NOT NULL,
    PRIMARY KEY (stream_id, blob_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX orphan_blobs ON blobs (touched_at) WHERE state != 'referenced';

CREATE TABLE blob_chunks (
    stream_id TEXT NOT NULL,
    blob_id   TEXT NOT NULL,
    number    INTEGER NOT NULL,
    sealed    BLOB NOT NULL,
    PRIMARY KEY (stream_id, blob_id, number)
) STRICT;

CREATE TABLE snapshots (
    stream_id TEXT NOT NULL,
    shape     TEXT NOT NULL,
    version   INTEGER NOT NULL,
    state     BLOB NOT NULL,
    PRIMARY KEY (stream_id, shape, version)
) STRICT;

CREATE TABLE directory (
    id      TEXT PRIMARY KEY,
    tenant  TEXT NOT NULL,
    issuer  TEXT NOT NULL,
    subject TEXT NOT NULL,
    UNIQUE (tenant, issuer, subject)
) STRICT;

-- Kafka has acknowledged every event up to `position`.
CREATE TABLE relays (
    topic      TEXT PRIMARY KEY,
    partitions INTEGER NOT NULL,
    position   INTEGER NOT NULL
) STRICT;

-- Every fourth level of the Merkle tree: a cache for proofs, which the signer fills.
CREATE TABLE tree_nodes (
    level  INTEGER NOT NULL,
    number INTEGER NOT NULL,
    hash   BLOB NOT NULL,
    PRIMARY KEY (level, number)
) STRICT, WITHOUT ROWID;

-- For gateways and other signers. The checkpoints that count are outside the database.
CREATE TABLE signer (
    id         INTEGER PRIMARY KEY CHECK (id = 1),
    public_key TEXT NOT NULL,
    checkpoint TEXT,
    refusal    TEXT
) STRICT;

-- Renewing a lease is no event. A claimed run with no row here that is still to expire is lost.
CREATE TABLE leases (
    id         TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- What each runner last said that it can run, as JSON.
CREATE TABLE offers (
    runner     TEXT PRIMARY KEY,
    tenant     TEXT NOT NULL,
    harnesses  TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;
