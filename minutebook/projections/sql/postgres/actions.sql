-- No table holds content. A query reads each call from the log (see actions/calls.py).
CREATE TABLE sessions (
    id      text COLLATE "C" PRIMARY KEY,
    harness text COLLATE "C" NOT NULL,
    project text COLLATE "C" NOT NULL
);

CREATE TABLE calls (
    id         bigint PRIMARY KEY,  -- 1024 times the event's position, plus the call's number in it
    session_id text COLLATE "C" NOT NULL,
    owner      text COLLATE "C" NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    call_id    text COLLATE "C" NOT NULL,
    version    bigint NOT NULL,
    place      bigint NOT NULL,  -- the version at which its message belongs, if it was corrected
    at         bigint NOT NULL,
    is_copy    bigint NOT NULL,
    is_former  bigint NOT NULL,
    kinds      bigint NOT NULL,  -- a bit for each kind of action that it may have
    keys       text COLLATE "C" NOT NULL,  -- keyed digests, each of which has a row in `terms`
    traits     text COLLATE "C" NOT NULL  -- keyed digests that only a scan tests
);

CREATE INDEX calls_of_tenant ON calls (tenant, at, id);
CREATE INDEX calls_of_owner ON calls (owner, at, id);
CREATE INDEX calls_of_session ON calls (session_id, call_id, place);
CREATE INDEX calls_by_call_id ON calls (call_id, at);

CREATE TABLE terms (
    term bigint NOT NULL,
    at   bigint NOT NULL,
    call bigint NOT NULL,
    PRIMARY KEY (term, at, call)
);

-- The other events that bear on a call, such as its result, or the prompt before it.
CREATE TABLE marks (
    session_id text COLLATE "C" NOT NULL,
    kind       text COLLATE "C" NOT NULL,
    call_id    text COLLATE "C" NOT NULL,  -- empty if the event bears on all the calls after it
    place      bigint NOT NULL,
    version    bigint NOT NULL,
    PRIMARY KEY (session_id, kind, call_id, place, version)
);
