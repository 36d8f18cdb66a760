-- One row for each secret in each event. The secret itself is never stored.
CREATE TABLE findings (
    position    bigint NOT NULL,
    number      bigint NOT NULL,  -- counts the secrets of one event
    tenant      text COLLATE "C" NOT NULL,
    owner       text COLLATE "C" NOT NULL,
    session_id  text COLLATE "C" NOT NULL,
    version     bigint NOT NULL,  -- for a streamed message, that of its first chunk
    occurred_at bigint NOT NULL,
    fingerprint text COLLATE "C" NOT NULL,
    kind        text COLLATE "C" NOT NULL,
    found_in    text COLLATE "C" NOT NULL,  -- the kinds of body that have it, with spaces between them
    PRIMARY KEY (position, number)
);

CREATE INDEX findings_by_tenant ON findings (tenant, position, number);
CREATE INDEX findings_by_owner ON findings (owner, position, number);
CREATE INDEX findings_by_session ON findings (session_id, version);
CREATE INDEX findings_by_fingerprint ON findings (fingerprint, position, number);
