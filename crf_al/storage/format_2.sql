-- The tables that project format 2 adds to schema.sql. The first two are derived from `texts` and `records`.
-- {schema} is main, or temp for a read-only project of format 1.

-- Other systems' predictions. The latest row of each name applies. spans: Predictions, or NULL for a removal.
CREATE TABLE {schema}.predictions (change INTEGER NOT NULL, name TEXT NOT NULL, digest TEXT, spans TEXT);

-- The first split record that contains each text.
CREATE TABLE {schema}.segments (text_id INTEGER PRIMARY KEY, record_id INTEGER NOT NULL);
CREATE INDEX {schema}.segments_by_record ON segments (record_id);

-- The `compute_variant_key` of each text. It stays empty until the project has evaluation data.
CREATE TABLE {schema}.variants (text_id INTEGER PRIMARY KEY, key INTEGER NOT NULL);
CREATE INDEX {schema}.variants_by_key ON variants (key);

-- Who made the review that a change stored for a text. A review by an unknown reviewer has no row.
CREATE TABLE {schema}.review_authors (
    change INTEGER NOT NULL, text_id INTEGER NOT NULL, reviewer TEXT NOT NULL, PRIMARY KEY (change, text_id)
) WITHOUT ROWID;
CREATE INDEX {schema}.review_authors_by_name ON review_authors (reviewer COLLATE NOCASE);

-- The annotations of a text that has several reviewers, or conflicting annotations. spans, labels: as in `reviews`.
CREATE TABLE {schema}.opinions (
    id INTEGER PRIMARY KEY, change INTEGER NOT NULL, text_id INTEGER NOT NULL, reviewer TEXT NOT NULL,
    spans TEXT NOT NULL, labels TEXT NOT NULL, location TEXT NOT NULL
);
CREATE INDEX {schema}.opinions_by_text ON opinions (text_id);
CREATE INDEX {schema}.opinions_by_name ON opinions (reviewer COLLATE NOCASE);

-- The reviews that a person checked again. A confirmation settles the earlier opinions of its text.
CREATE TABLE {schema}.confirmations (
    text_id INTEGER NOT NULL, change INTEGER NOT NULL, PRIMARY KEY (text_id, change)
) WITHOUT ROWID;
