-- RFC 3161 timestamps, each with the checkpoint that it is for.
CREATE TABLE timestamps (
    size     INTEGER PRIMARY KEY,
    origin   TEXT NOT NULL,
    root     BLOB NOT NULL,
    hour     INTEGER NOT NULL,  -- of the authority's time, counted from 1970
    response BLOB NOT NULL
) STRICT;
