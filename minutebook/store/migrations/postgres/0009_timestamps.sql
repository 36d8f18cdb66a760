-- 'pg_restore --clean' of a dump from before this migration leaves this behind.
DROP TABLE IF EXISTS timestamps;

-- RFC 3161 timestamps, each with the checkpoint that it is for.
CREATE TABLE timestamps (
    size     bigint PRIMARY KEY,
    origin   text NOT NULL,
    root     bytea NOT NULL,
    hour     bigint NOT NULL,  -- of the authority's time, counted from 1970
    response bytea NOT NULL
);
