"""The statements that fill the derived tables `segments` and `variants`. Each processes only the new rows."""

from __future__ import annotations

INDEX_SEGMENTS = """
INSERT OR IGNORE INTO segments (text_id, record_id)
SELECT json_extract(piece.value, '$[2]'), records.id FROM records, json_each(pieces) AS piece
WHERE pieces IS NOT NULL AND records.id > (SELECT coalesce(max(record_id), 0) FROM segments) ORDER BY records.id
"""
INDEX_VARIANTS = """
INSERT INTO variants (text_id, key) SELECT id, compute_variant_key(text) FROM texts
WHERE id > (SELECT coalesce(max(text_id), 0) FROM variants) AND id <= (
    SELECT max(id) * (EXISTS (SELECT 1 FROM reviews WHERE purpose) OR EXISTS (SELECT 1 FROM offers WHERE purpose))
    FROM texts
)
"""
"""The upper bound is 0 while every review and query has the purpose 0, which is training."""
