-- Every event of the lane's streams up to `position` is applied or parked.
CREATE TABLE checkpoints (
    lane     bigint PRIMARY KEY,
    lanes    bigint NOT NULL,  -- the number of lanes
    position bigint NOT NULL,
    leaf     bytea NOT NULL
);

INSERT INTO checkpoints VALUES (0, 1, 0, '');

CREATE TABLE parked (
    stream_id text COLLATE "C" PRIMARY KEY,
    tenant    text COLLATE "C" NOT NULL,
    owner     text COLLATE "C" NOT NULL,
    version   bigint NOT NULL,  -- the first version that is not applied
    position  bigint NOT NULL,
    error     text COLLATE "C" NOT NULL
);

CREATE INDEX parked_by_owner ON parked (owner);
