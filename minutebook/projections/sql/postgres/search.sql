-- Documents hold digests, not text (see search/terms.py). A long message is several documents.
CREATE TABLE documents (
    owner        text COLLATE "C" NOT NULL,
    session_id   text COLLATE "C" NOT NULL,
    version      bigint NOT NULL,
    last_version bigint NOT NULL,
    kind         text NOT NULL,
    weight       float8 NOT NULL,
    position     bigint NOT NULL,
    piece        bigint NOT NULL,
    size         bigint NOT NULL,
    terms        text COLLATE "C" NOT NULL,
    counts       text COLLATE "C" NOT NULL,
    sequence     bytea NOT NULL,
    likeness     bigint,  -- for an imported message, a number that its copies have too
    is_copy      bigint NOT NULL,
    said_at      bigint NOT NULL,  -- the message's own time, in microseconds
    parts        bigint NOT NULL,  -- a bit for each kind of part that the message has
    replaced_at  bigint NOT NULL,  -- the version that corrected or superseded the text, or 0
    PRIMARY KEY (position, piece)
) WITH (toast_tuple_target = 8160);

CREATE INDEX documents_by_session ON documents (session_id, version);
CREATE INDEX current_titles ON documents (session_id) WHERE kind = 'title' AND replaced_at = 0;
CREATE INDEX documents_of_owner ON documents (owner, position, piece);
CREATE INDEX alike_documents ON documents (likeness, said_at) WHERE likeness IS NOT NULL;

-- A document is indexed under its terms, its session, and the ranges of positions that it lies in.
-- An insert that fills GIN's pending list must wait to merge it, so workers merge it regularly.
CREATE INDEX documents_by_term ON documents USING gin ((
    string_to_array(terms, ' ') || ARRAY[
        's' || left(session_id, 8),
        '26:' || CAST(position >> 26 AS text),
        '22:' || CAST(position >> 22 AS text),
        '18:' || CAST(position >> 18 AS text),
        '14:' || CAST(position >> 14 AS text),
        '10:' || CAST(position >> 10 AS text)
    ]
))
WITH (gin_pending_list_limit = 16384);

-- Totals for ranking. They are per owner, so the order of hits reveals nothing of others' text.
CREATE TABLE totals (
    owner     text COLLATE "C" PRIMARY KEY,
    documents bigint NOT NULL,
    size      bigint NOT NULL
);
