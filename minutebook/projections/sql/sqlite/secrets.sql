-- One row for each secret in each event. The secret itself is never stored.
CREATE TABLE findings (
    position    INTEGER NOT NULL,
    number      INTEGER NOT NULL,  -- counts the secrets of one event
    tenant      TEXT NOT NULL,
    owner       TEXT NOT NULL,
    session_id  TEXT NOT NULL,
    version     INTEGER NOT NULL,  -- for a streamed message, that of its first chunk
    occurred_at INTEGER NOT NULL,
    fingerprint TEXT NOT NULL,
    kind        TEXT NOT NULL,
    found_in    TEXT NOT NULL,  -- the kinds of body that have it, with spaces between them
    PRIMARY KEY (position, number)
) STRICT, WITHOUT ROWID;

CREATE INDEX findings_by_tenant ON findings (tenant, position, number);
CREATE INDEX findings_by_owner ON findings (owner, position, number);
CREATE INDEX findings_by_session ON findings (session_id, version);
CREATE INDEX findings_by_fingerprint ON findings (fingerprint, position, number);
