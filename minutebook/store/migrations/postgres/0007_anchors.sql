-- 'pg_restore --clean' of a dump from before this migration leaves these two behind.
DROP TABLE IF EXISTS anchors, anchor_receipts;

-- The outside parties that are sent each checkpoint, and how the last attempt went.
CREATE TABLE anchors (
    name        text COLLATE "C" PRIMARY KEY,
    kind        text COLLATE "C" NOT NULL,
    state       text COLLATE "C" NOT NULL,
    problem     text NOT NULL,
    size        bigint NOT NULL,  -- of the last checkpoint that the anchor accepted
    accepted_at bigint NOT NULL,
    tried       text NOT NULL,    -- the signed note of the last attempt
    tried_at    bigint NOT NULL,
    silent      bigint NOT NULL   -- 1 if that attempt timed out
);

-- What the anchors returned for recent checkpoints: cosignatures and timestamps.
CREATE TABLE anchor_receipts (
    size       bigint NOT NULL,
    anchor     text COLLATE "C" NOT NULL,
    kind       text COLLATE "C" NOT NULL,
    checkpoint text NOT NULL,
    receipt    bytea NOT NULL,
    PRIMARY KEY (size, anchor)
);
