-- Documents hold digests, not text (see search/terms.py). A long message is several documents.
CREATE TABLE documents (
    id           INTEGER PRIMARY KEY,  -- the position, except for a piece of a long message
    owner        TEXT NOT NULL,
    session_id   TEXT NOT NULL,
    version      INTEGER NOT NULL,
    last_version INTEGER NOT NULL,
    kind         TEXT NOT NULL,
    weight       REAL NOT NULL,
    position     INTEGER NOT NULL,
    piece        INTEGER NOT NULL,
    size         INTEGER NOT NULL,
    terms        TEXT NOT NULL,
    counts       TEXT NOT NULL,
    sequence     BLOB NOT NULL,
    likeness     INTEGER,  -- for an imported message, a number that its copies have too
    is_copy      INTEGER NOT NULL,
    said_at      INTEGER NOT NULL,  -- the message's own time, in microseconds
    parts        INTEGER NOT NULL,  -- a bit for each kind of part that the message has
    replaced_at  INTEGER NOT NULL,  -- the version that corrected or superseded the text, or 0
    indexed_terms TEXT AS (terms || ' s' || substr(session_id, 1, 8) || ' o' || substr(owner, 1, 8)),
    UNIQUE (position, piece)
) STRICT;

CREATE INDEX documents_by_session ON documents (session_id, version);
CREATE INDEX current_titles ON documents (session_id) WHERE kind = 'title' AND replaced_at = 0;
CREATE INDEX documents_of_owner ON documents (owner, position, piece);
CREATE INDEX alike_documents ON documents (likeness, said_at) WHERE likeness IS NOT NULL;

CREATE VIRTUAL TABLE words USING fts5 (
    indexed_terms,
    content = documents, content_rowid = id, tokenize = ascii, detail = none, columnsize = 0
);

-- Totals for ranking. They are per owner, so the order of hits reveals nothing of others' text.
CREATE TABLE totals (
    owner     TEXT PRIMARY KEY,
    documents INTEGER NOT NULL,
    size      INTEGER NOT NULL
) STRICT;
