-- docs/reference/storage-format.md describes every column. Times are microseconds since 1970, in UTC.
-- Text compares byte by byte, as in SQLite, so that no index depends on the system's locales.

CREATE SCHEMA IF NOT EXISTS minutebook;

CREATE TABLE migrations (number bigint PRIMARY KEY);

CREATE TABLE epochs (
    number bigint PRIMARY KEY,
    epoch  text COLLATE "C" NOT NULL UNIQUE
);

INSERT INTO epochs VALUES (1, replace(gen_random_uuid()::text, '-', ''));

-- stream_id, version, type and owner repeat what the envelope says, for the indexes.
CREATE TABLE events (
    position       bigint PRIMARY KEY,
    epoch_number   bigint NOT NULL,
    recorded_at    bigint NOT NULL,
    stream_id      text COLLATE "C" NOT NULL,
    version        bigint NOT NULL,
    type           text COLLATE "C" NOT NULL,
    owner          text COLLATE "C" NOT NULL,
    envelope       bytea NOT NULL,
    content_digest bytea,
    leaf_hash      bytea NOT NULL,
    UNIQUE (stream_id, version)
);

CREATE INDEX events_by_owner ON events (owner, position);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'the log never changes';
END $$;

CREATE TRIGGER events_never_change BEFORE UPDATE OR DELETE OR TRUNCATE ON events
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE FUNCTION announce_appended() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    first bigint; last bigint; added bigint;
BEGIN
    SELECT min(position), max(position), count(*) INTO first, last, added FROM appended;
    IF last - first + 1 != added OR first != 1 + coalesce(
        (SELECT max(position) FROM minutebook.events WHERE position < first), 0
    ) THEN
        RAISE 'the log never changes';
    END IF;
    NOTIFY minutebook_log;
    RETURN NULL;
END $$;

CREATE TRIGGER events_leave_no_gap AFTER INSERT ON events REFERENCING NEW TABLE AS appended
FOR EACH STATEMENT EXECUTE FUNCTION announce_appended();

-- Ciphertext does not compress, and most of it fits in its row.
CREATE TABLE contents (
    position bigint PRIMARY KEY,
    sealed   bytea NOT NULL
) WITH (toast_tuple_target = 8160);

ALTER TABLE contents ALTER sealed SET STORAGE EXTERNAL;

-- A destroyed key keeps its row, with no wrapped bytes: that tells erasure from loss.
CREATE TABLE keys (
    key_id    text COLLATE "C" PRIMARY KEY,
    master_id text NOT NULL,
    wrapped   bytea
);

CREATE TABLE claims (
    scope  text COLLATE "C" NOT NULL,
    digest text COLLATE "C" NOT NULL,
    holder text COLLATE "C",  -- NULL where the scope is the holder's own stream id
    PRIMARY KEY (scope, digest)
);

CREATE INDEX claims_by_holder ON claims (holder) WHERE holder IS NOT NULL;

CREATE TABLE idempotency (
    digest        bytea PRIMARY KEY,
    fingerprint   bytea NOT NULL,
    stream_id     text NOT NULL,
    first_version bigint NOT NULL,
    version       bigint NOT NULL,
    position      bigint NOT NULL,
    recorded_at   bigint NOT NULL
);

CREATE INDEX idempotency_by_age ON idempotency (recorded_at);

CREATE TABLE blobs (
    stream_id  text COLLATE "C" NOT NULL,
    blob_id    text COLLATE "C" NOT NULL,
    size       bigint NOT NULL,
    state      text NOT NULL CHECK (state IN ('uploading', 'complete', 'referenced')),
    touched_at bigint NOT NULL,
    PRIMARY KEY (stream_id, blob_id)
);

CREATE INDEX orphan_blobs ON blobs (touched_at) WHERE state != 'referenced';

CREATE TABLE blob_chunks (
    stream_id text COLLATE "C" NOT NULL,
    blob_id   text COLLATE "C" NOT NULL,
    number    bigint NOT NULL,
    sealed    bytea NOT NULL,
    PRIMARY KEY (stream_id, blob_id, number)
);

ALTER TABLE blob_chunks ALTER sealed SET STORAGE EXTERNAL;

CREATE TABLE snapshots (
    stream_id text COLLATE "C" NOT NULL,
    shape     text COLLATE "C" NOT NULL,
    version   bigint NOT NULL,
    state     bytea NOT NULL,
    PRIMARY KEY (stream_id, shape, version)
);

CREATE TABLE directory (
    id      text COLLATE "C" PRIMARY KEY,
    tenant  text COLLATE "C" NOT NULL,
    issuer  text COLLATE "C" NOT NULL,
    subject text COLLATE "C" NOT NULL,
    UNIQUE (tenant, issuer, subject)
);

-- Kafka has acknowledged every event up to `position`.
CREATE TABLE relays (
    topic      text COLLATE "C" PRIMARY KEY,
    partitions bigint NOT NULL,
    position   bigint NOT NULL
);

-- Every fourth level of the Merkle tree: a cache for proofs, which the signer fills.
CREATE TABLE tree_nodes (
    level  bigint NOT NULL,
    number bigint NOT NULL,
    hash   bytea NOT NULL,
    PRIMARY KEY (level, number)
);

-- For gateways and other signers. The checkpoints that count are outside the database.
CREATE TABLE signer (
    id         bigint PRIMARY KEY CHECK (id = 1),
    public_key text NOT NULL,
    checkpoint text,
    refusal    text
);

-- Renewing a lease is no event. A claimed run with no row here that is still to expire is lost.
CREATE TABLE leases (
    id         text COLLATE "C" PRIMARY KEY,
    expires_at bigint NOT NULL
);

-- What each runner last said that it can run, as JSON.
CREATE TABLE offers (
    runner     text COLLATE "C" PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    harnesses  text NOT NULL,
    expires_at bigint NOT NULL
);
