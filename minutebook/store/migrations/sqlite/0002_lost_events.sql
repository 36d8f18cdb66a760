-- Evidence that the log once had events that it now lacks. While a row is not settled, no process
-- reads or writes the log.
CREATE TABLE lost_events (
    kind        TEXT NOT NULL,
    digest      BLOB NOT NULL,
    position    INTEGER NOT NULL,
    recorded_at INTEGER NOT NULL,
    body        BLOB,
    settled     INTEGER NOT NULL,
    PRIMARY KEY (kind, digest)
) STRICT;

CREATE INDEX unsettled_losses ON lost_events (kind) WHERE settled = 0;

-- The run of a PostgreSQL server on which the log was last compared with its checkpoint folder.
CREATE TABLE confirmed_server (
    id     INTEGER PRIMARY KEY CHECK (id = 1),
    server TEXT NOT NULL
) STRICT;
