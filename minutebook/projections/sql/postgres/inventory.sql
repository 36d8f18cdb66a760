-- `state` is the session's aggregate as JSON. The other columns copy the fields that queries
-- filter or join on.
-- A deleted session keeps its last row, for queries about the past and for legal holds.
CREATE TABLE sessions (
    id         text COLLATE "C" PRIMARY KEY,
    owner      text COLLATE "C" NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    updated_at bigint NOT NULL,
    created    bigint NOT NULL,  -- the first event's position, which breaks ties in time
    kind       text COLLATE "C" NOT NULL,
    status     text COLLATE "C" NOT NULL,
    archived   bigint NOT NULL,
    key        text COLLATE "C",
    parent_id  text COLLATE "C",
    parent_key text COLLATE "C",
    state      text COLLATE "C" NOT NULL,
    position   bigint NOT NULL,  -- of its last event
    deletion   bigint NOT NULL,  -- the position of its deletion, or 2^62
    gone       bigint NOT NULL,  -- 1 once it is deleted and has no key
    kept       bigint NOT NULL   -- 1 if its owner cannot hide it from auditors and admins
);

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
    owner    text COLLATE "C" NOT NULL,
    kind     text COLLATE "C" NOT NULL,
    status   text COLLATE "C" NOT NULL,
    archived bigint NOT NULL,
    tenant   text COLLATE "C" NOT NULL,
    sessions bigint NOT NULL,
    PRIMARY KEY (owner, kind, status, archived)
);

CREATE INDEX session_counts_of_tenant ON session_counts (tenant);

-- The values that a list of sessions can filter by, such as a session's models, tools and labels.
CREATE TABLE facets (
    session_id text COLLATE "C" NOT NULL,
    name       text COLLATE "C" NOT NULL,
    value      text COLLATE "C" NOT NULL,
    position   bigint NOT NULL,  -- of the first event that had it
    owner      text COLLATE "C" NOT NULL,
    PRIMARY KEY (session_id, name, value)
);

CREATE INDEX facets_by_value ON facets (name, value, owner);

-- Every score that a session has had. Names and categories are stored as the facts have them.
CREATE TABLE scores (
    session_id     text COLLATE "C" NOT NULL,
    name           text COLLATE "C" NOT NULL,
    version        bigint NOT NULL,  -- of the event that gave it
    owner          text COLLATE "C" NOT NULL,  -- of the session
    tenant         text COLLATE "C" NOT NULL,
    kind           text COLLATE "C" NOT NULL,
    category       text COLLATE "C" NOT NULL,  -- empty for a number or a boolean
    number         double precision NOT NULL,  -- 0 or 1 for a boolean, and 0 for a category
    model_labelled bigint NOT NULL,
    model          text COLLATE "C" NOT NULL,
    harness        text COLLATE "C" NOT NULL,
    project        text COLLATE "C" NOT NULL,
    quarter        bigint NOT NULL,  -- the quarter of an hour of the activity that it is about
    position       bigint NOT NULL,
    ended          bigint NOT NULL,  -- the position that replaced or withdrew it, or 2^62
    deleted        bigint NOT NULL,  -- 1 if the session is; the row goes with the session's key
    PRIMARY KEY (session_id, name, version)
);

CREATE INDEX scores_of_owner ON scores (owner, name, kind, category, number, ended);
CREATE INDEX scores_of_tenant ON scores (tenant, name, kind, category, number, ended);

-- The messages that a session had within one hour, going by the messages' own times.
CREATE TABLE message_hours (
    session_id    text COLLATE "C" NOT NULL,
    hour          bigint NOT NULL,  -- counted from 1970
    tenant        text COLLATE "C" NOT NULL,
    owner         text COLLATE "C" NOT NULL,
    first_at      bigint NOT NULL,
    last_at       bigint NOT NULL,
    first_version bigint NOT NULL,
    last_version  bigint NOT NULL,
    position      bigint NOT NULL,  -- of the last one that was recorded
    PRIMARY KEY (session_id, hour)
);

CREATE INDEX message_hours_of_tenant ON message_hours (tenant, hour);

-- Each row records that a tool call in a session started a subagent. `child` is the subagent's
-- session id or the digest of its session key. That session may not exist yet.
CREATE TABLE spawns (
    session_id text COLLATE "C" NOT NULL,
    child      text COLLATE "C" NOT NULL,
    version    bigint NOT NULL,  -- the version of the event that names the tool call
    owner      text COLLATE "C" NOT NULL,
    PRIMARY KEY (session_id, child)
);

CREATE INDEX spawns_by_child ON spawns (child);

-- `state` is the schedule's aggregate as JSON.
CREATE TABLE schedules (
    id      text COLLATE "C" PRIMARY KEY,
    owner   text COLLATE "C" NOT NULL,
    tenant  text COLLATE "C" NOT NULL,
    created bigint NOT NULL,
    state   text NOT NULL,
    deleted bigint NOT NULL  -- the row is removed when the key is destroyed too
);

CREATE INDEX schedules_of_owner ON schedules (owner, created);
CREATE INDEX schedules_of_tenant ON schedules (tenant, created);

CREATE TABLE fires (
    schedule_id text COLLATE "C" NOT NULL,
    number      bigint NOT NULL,
    fire        text NOT NULL,
    PRIMARY KEY (schedule_id, number)
);

-- Proposals, attempts, services and erasures.
CREATE TABLE listings (
    id      text COLLATE "C" PRIMARY KEY,
    owner   text COLLATE "C" NOT NULL,
    tenant  text COLLATE "C" NOT NULL,
    created bigint NOT NULL,
    kind    text COLLATE "C" NOT NULL,  -- the type of the first event
    status  text COLLATE "C" NOT NULL,
    about   text COLLATE "C" NOT NULL,  -- a project, or the session that is reflected on
    version bigint NOT NULL,
    deleted bigint NOT NULL  -- the row is removed when the key is destroyed too
);

CREATE INDEX listings_of_owner ON listings (owner, kind, created, status);
CREATE INDEX listings_of_tenant ON listings (tenant, kind, created, status);
