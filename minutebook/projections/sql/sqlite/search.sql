-- A long message is several documents. `id` is the rowid of `words`.
CREATE TABLE documents (
    id         INTEGER PRIMARY KEY,
    owner      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    version    INTEGER NOT NULL,
    kind       TEXT NOT NULL,
    weight     REAL NOT NULL,
    position   INTEGER NOT NULL
) STRICT;

CREATE INDEX documents_by_session ON documents (session_id, kind);

-- Here text is not sealed.
CREATE VIRTUAL TABLE words USING fts5 (text, tokenize = 'unicode61 remove_diacritics 2');
