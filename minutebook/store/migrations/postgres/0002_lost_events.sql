-- 'pg_restore --clean' of a dump from before this migration leaves these two behind.
DROP TABLE IF EXISTS lost_events, confirmed_server;

-- Evidence that the log once had events that it now lacks. While a row is not settled, no process
-- reads or writes the log.
CREATE TABLE lost_events (
    kind        text COLLATE "C" NOT NULL,
    digest      bytea NOT NULL,
    position    bigint NOT NULL,
    recorded_at bigint NOT NULL,
    body        bytea,
    settled     bigint NOT NULL,
    PRIMARY KEY (kind, digest)
);

CREATE INDEX unsettled_losses ON lost_events (kind) WHERE settled = 0;

-- The run of a PostgreSQL server on which the log was last compared with its checkpoint folder.
CREATE TABLE confirmed_server (
    id     bigint PRIMARY KEY CHECK (id = 1),
    server text NOT NULL
);
