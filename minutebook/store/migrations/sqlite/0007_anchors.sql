-- The outside parties that are sent each checkpoint, and how the last attempt went.
CREATE TABLE anchors (
    name        TEXT PRIMARY KEY,
    kind        TEXT NOT NULL,
    state       TEXT NOT NULL,
    problem     TEXT NOT NULL,
    size        INTEGER NOT NULL,  -- of the last checkpoint that the anchor accepted
    accepted_at INTEGER NOT NULL,
    tried       TEXT NOT NULL,     -- the signed note of the last attempt
    tried_at    INTEGER NOT NULL,
    silent      INTEGER NOT NULL   -- 1 if that attempt timed out
) STRICT;

-- What the anchors returned for recent checkpoints: cosignatures and timestamps.
CREATE TABLE anchor_receipts (
    size       INTEGER NOT NULL,
    anchor     TEXT NOT NULL,
    kind       TEXT NOT NULL,
    checkpoint TEXT NOT NULL,
    receipt    BLOB NOT NULL,
    PRIMARY KEY (size, anchor)
) STRICT;
