-- The tables of project format 1, which format_2.sql extends.
-- Each JSON column names the type that declares its structure.
-- A statement ends with a semicolon at the end of a line.

-- value: JSON, declared for each key in metadata.py.
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);

-- The log of actions that cannot be recomputed. Rows that refer to a change are never updated or deleted.
-- digest: unused since format 2.
CREATE TABLE changes (
    id INTEGER PRIMARY KEY, time TEXT NOT NULL, kind TEXT NOT NULL, origin TEXT NOT NULL, digest TEXT,
    undoes INTEGER REFERENCES changes
);

-- Distinct texts. position: the index in the pool, or NULL for a text that only reviews have.
-- name: the user's id as JSON, if any.
CREATE TABLE texts (
    id INTEGER PRIMARY KEY, digest INTEGER NOT NULL UNIQUE, text TEXT NOT NULL, name TEXT, position INTEGER
);
CREATE INDEX texts_by_position ON texts (position);
CREATE INDEX texts_by_name ON texts (name) WHERE name IS NOT NULL;

-- Input records. One that is a single text has text_id. One that was split has text and pieces: list[StoredSegment].
CREATE TABLE records (
    id INTEGER PRIMARY KEY, name TEXT, fields TEXT, text_id INTEGER, text TEXT, pieces TEXT, pooled INTEGER NOT NULL
);

-- spans: list[StoredSpan]. labels: the ids of the annotated labels. purpose: Purpose.
-- sampled, here and in `offers`: unused since format 2.
CREATE TABLE reviews (
    id INTEGER PRIMARY KEY, change INTEGER NOT NULL REFERENCES changes, text_id INTEGER NOT NULL REFERENCES texts,
    spans TEXT NOT NULL, labels TEXT NOT NULL, purpose INTEGER NOT NULL, sampled INTEGER NOT NULL, corrected INTEGER
);
CREATE INDEX reviews_by_text ON reviews (text_id);

CREATE TABLE label_events (
    change INTEGER NOT NULL REFERENCES changes, action TEXT NOT NULL, label INTEGER NOT NULL, value
);

-- patterns, terms: StoredEntries.
CREATE TABLE dictionaries (
    change INTEGER PRIMARY KEY REFERENCES changes, digest TEXT NOT NULL, patterns TEXT NOT NULL, terms TEXT NOT NULL
);

-- Terms that the user accepted (1) or rejected (0). Since format 2, -1 withdraws the earlier decisions on a term.
CREATE TABLE decisions (
    change INTEGER NOT NULL REFERENCES changes, term TEXT NOT NULL, label INTEGER NOT NULL, accepted INTEGER NOT NULL
);

-- Terms that bootstrapping added.
CREATE TABLE learnt (
    change INTEGER NOT NULL REFERENCES changes, term TEXT NOT NULL, label INTEGER NOT NULL,
    iteration INTEGER NOT NULL, count INTEGER NOT NULL, example TEXT NOT NULL
);

-- One row each time that a text was queried. guess: the fingerprint of its pre-annotations.
CREATE TABLE offers (
    id INTEGER PRIMARY KEY, batch INTEGER NOT NULL, revision INTEGER NOT NULL,
    text_id INTEGER NOT NULL REFERENCES texts,
    guess INTEGER NOT NULL, labels TEXT NOT NULL, purpose INTEGER NOT NULL, sampled INTEGER NOT NULL
);
CREATE INDEX offers_by_text ON offers (text_id);

-- The fingerprints of predictions that were written in a format that may lose their mark as predictions.
CREATE TABLE guesses (fingerprint INTEGER PRIMARY KEY);

-- round: StoredRound.
CREATE TABLE rounds (id INTEGER PRIMARY KEY, time TEXT NOT NULL, round TEXT NOT NULL);
