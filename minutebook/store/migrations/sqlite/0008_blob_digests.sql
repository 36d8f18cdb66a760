-- The digest of a complete blob's sealed chunks, which each event that refers to the blob records.
-- It is NULL for a blob that was stored in format 1.
ALTER TABLE blobs ADD COLUMN digest BLOB;
