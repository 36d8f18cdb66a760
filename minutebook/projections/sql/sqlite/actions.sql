-- No table holds content. A query reads each call from the log (see actions/calls.py).
CREATE TABLE sessions (
    id      TEXT PRIMARY KEY,
    harness TEXT NOT NULL,
    project TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE calls (
    id         INTEGER PRIMARY KEY,  -- 1024 times the event's position, plus the call's number in it
    session_id TEXT NOT NULL,
    owner      TEXT NOT NULL,
    tenant     TEXT NOT NULL,
    call_id    TEXT NOT NULL,
    version    INTEGER NOT NULL,
    place      INTEGER NOT NULL,  -- the version at which its message belongs, if it was corrected
    at         INTEGER NOT NULL,
    is_copy    INTEGER NOT NULL,
    is_former  INTEGER NOT NULL,
    kinds      INTEGER NOT NULL,  -- a bit for each kind of action that it may have
    keys       TEXT NOT NULL,     -- keyed digests, each of which has a row in `terms`
    traits     TEXT NOT NULL      -- keyed digests that only a scan tests
) STRICT;

CREATE INDEX calls_of_tenant ON calls (tenant, at);
CREATE INDEX calls_of_owner ON calls (owner, at);
CREATE INDEX calls_of_session ON calls (session_id, call_id, place);
CREATE INDEX calls_by_call_id ON calls (call_id, at);

CREATE TABLE terms (
    term INTEGER NOT NULL,
    at   INTEGER NOT NULL,
    call INTEGER NOT NULL,
    PRIMARY KEY (term, at, call)
) STRICT, WITHOUT ROWID;

-- The other events that bear on a call, such as its result, or the prompt before it.
CREATE TABLE marks (
    session_id TEXT NOT NULL,
    kind       TEXT NOT NULL,
    call_id    TEXT NOT NULL,  -- empty if the event bears on all the calls after it
    place      INTEGER NOT NULL,
    version    INTEGER NOT NULL,
    PRIMARY KEY (session_id, kind, call_id, place, version)
) STRICT, WITHOUT ROWID;
