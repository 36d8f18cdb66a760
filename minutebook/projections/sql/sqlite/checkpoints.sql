-- Every event of the lane's streams up to `position` is applied or parked.
CREATE TABLE checkpoints (
    lane     INTEGER PRIMARY KEY,
    lanes    INTEGER NOT NULL,  -- the number of lanes
    position INTEGER NOT NULL,
    leaf     BLOB NOT NULL
) STRICT;

INSERT INTO checkpoints VALUES (0, 1, 0, x'');

CREATE TABLE parked (
    stream_id TEXT PRIMARY KEY,
    tenant    TEXT NOT NULL,
    owner     TEXT NOT NULL,
    version   INTEGER NOT NULL,  -- the first version that is not applied
    position  INTEGER NOT NULL,
    error     TEXT NOT NULL
) STRICT;

CREATE INDEX parked_by_owner ON parked (owner);
