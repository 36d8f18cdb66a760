-- `state` is the session's aggregate as JSON. The other columns copy the fields that queries
-- filter or join on.
-- A deleted session keeps its last row, for queries about the past and for legal holds.
CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    owner      TEXT NOT NULL,
    tenant     TEXT NOT NULL,
    updated_at INTEGER NOT NULL,
    created    INTEGER NOT NULL,  -- the first event's position, which breaks ties in time
    kind       TEXT NOT NULL,
    status     TEXT NOT NULL,
    archived   INTEGER NOT NULL,
    key        TEXT,
    parent_id  TEXT,
    parent_key TEXT,
    state      TEXT NOT NULL,
    position   INTEGER NOT NULL,  -- of its last event
    deletion   INTEGER NOT NULL,  -- the position of its deletion, or 2^62
    gone       INTEGER NOT NULL,  -- 1 once it is deleted and has no key
    kept       INTEGER NOT NULL   -- 1 if its owner cannot hide it from auditors and admins
) STRICT;

CREATE INDEX sessions_by_activity ON sessions (
    owner, gone, updated_at, created, kind, status, archived, deletion
);
CREATE INDEX sessions_of_tenant ON sessions (tenant, gone, updated_at, created, archived, deletion);
CREATE INDEX sessions_by_key ON sessions (key) WHERE key IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent_id) WHERE parent_id IS NOT NULL;
CREATE INDEX sessions_by_parent_key ON sessions (parent_key) WHERE parent_key IS NOT NULL;
CREATE INDEX sessions_by_kind ON sessions (kind, owner) WHERE kind <> 'main';
CREATE INDEX sessions_by_status ON sessions (status, owner) WHERE status <> 'idle';
CREATE INDEX archived_sessions ON sessions (owner) WHERE archived = 1;
CREATE INDEX hidden_but_kept ON sessions (tenant, owner)
WHERE kept = 1 AND (archived = 1 OR deletion < 4611686018427387904);
CREATE INDEX sessions_by_change ON sessions (owner, position, created);

-- How many sessions of each sort are not deleted. A row is removed when its count reaches 0.
CREATE TABLE session_counts (
    owner    TEXT NOT NULL,
    kind     TEXT NOT NULL,
    status   TEXT NOT NULL,
    archived INTEGER NOT NULL,
    tenant   TEXT NOT NULL,
    sessions INTEGER NOT NULL,
    PRIMARY KEY (owner, kind, status, archived)
) STRICT, WITHOUT ROWID;

CREATE INDEX session_counts_of_tenant ON session_counts (tenant);

-- The values that a list of sessions can filter by, such as a session's models, tools and labels.
CREATE TABLE facets (
    session_id TEXT NOT NULL,
    name       TEXT NOT NULL,
    value      TEXT NOT NULL,
    position   INTEGER NOT NULL,  -- of the first event that had it
    owner      TEXT NOT NULL,
    PRIMARY KEY (session_id, name, value)
) STRICT, WITHOUT ROWID;

CREATE INDEX facets_by_value ON facets (name, value, owner);

-- Every score that a session has had. Names and categories are stored as the facts have them.
CREATE TABLE scores (
    session_id     TEXT NOT NULL,
    name           TEXT NOT NULL,
    version        INTEGER NOT NULL,  -- of the event that gave it
    owner          TEXT NOT NULL,  -- of the session
    tenant         TEXT NOT NULL,
    kind           TEXT NOT NULL,
    category       TEXT NOT NULL,  -- empty for a number or a boolean
    number         REAL NOT NULL,  -- 0 or 1 for a boolean, and 0 for a category
    model_labelled INTEGER NOT NULL,
    model          TEXT NOT NULL,
    harness        TEXT NOT NULL,
    project        TEXT NOT NULL,
    quarter        INTEGER NOT NULL,  -- the quarter of an hour of the activity that it is about
    position       INTEGER NOT NULL,
    ended          INTEGER NOT NULL,  -- the position that replaced or withdrew it, or 2^62
    deleted        INTEGER NOT NULL,  -- 1 if the session is; the row goes with the session's key
    PRIMARY KEY (session_id, name, version)
) STRICT, WITHOUT ROWID;

CREATE INDEX scores_of_owner ON scores (owner, name, kind, category, number, ended);
CREATE INDEX scores_of_tenant ON scores (tenant, name, kind, category, number, ended);

-- The messages that a session had within one hour, going by the messages' own times.
CREATE TABLE message_hours (
    session_id    TEXT NOT NULL,
    hour          INTEGER NOT NULL,  -- counted from 1970
    tenant        TEXT NOT NULL,
    owner         TEXT NOT NULL,
    first_at      INTEGER NOT NULL,
    last_at       INTEGER NOT NULL,
    first_version INTEGER NOT NULL,
    last_version  INTEGER NOT NULL,
    position      INTEGER NOT NULL,  -- of the last one that was recorded
    PRIMARY KEY (session_id, hour)
) STRICT, WITHOUT ROWID;

CREATE INDEX message_hours_of_tenant ON message_hours (tenant, hour);

-- Each row records that a tool call in a session started a subagent. `child` is the subagent's
-- session id or the digest of its session key. That session may not exist yet.
CREATE TABLE spawns (
    session_id TEXT NOT NULL,
    child      TEXT NOT NULL,
    version    INTEGER NOT NULL,  -- the version of the event that names the tool call
    owner      TEXT NOT NULL,
    PRIMARY KEY (session_id, child)
) STRICT, WITHOUT ROWID;

CREATE INDEX spawns_by_child ON spawns (child);

-- `state` is the schedule's aggregate as JSON.
CREATE TABLE schedules (
    id      TEXT PRIMARY KEY,
    owner   TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    created INTEGER NOT NULL,
    state   TEXT NOT NULL,
    deleted INTEGER NOT NULL  -- the row is removed when the key is destroyed too
) STRICT;

CREATE INDEX schedules_of_owner ON schedules (owner, created);
CREATE INDEX schedules_of_tenant ON schedules (tenant, created);

CREATE TABLE fires (
    schedule_id TEXT NOT NULL,
    number      INTEGER NOT NULL,
    fire        TEXT NOT NULL,
    PRIMARY KEY (schedule_id, number)
) STRICT, WITHOUT ROWID;

-- Proposals, attempts, services and erasures.
CREATE TABLE listings (
    id      TEXT PRIMARY KEY,
    owner   TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    created INTEGER NOT NULL,
    kind    TEXT NOT NULL,  -- the type of the first event
    status  TEXT NOT NULL,
    about   TEXT NOT NULL,  -- a project, or the session that is reflected on
    version INTEGER NOT NULL,
    deleted INTEGER NOT NULL  -- the row is removed when the key is destroyed too
) STRICT;

CREATE INDEX listings_of_owner ON listings (owner, kind, created, status);
CREATE INDEX listings_of_tenant ON listings (tenant, kind, created, status);
