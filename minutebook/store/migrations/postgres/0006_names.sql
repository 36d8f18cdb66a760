-- What a person's OIDC issuer last called them. Erasing the person deletes the whole row.
ALTER TABLE directory ADD COLUMN name text;
ALTER TABLE directory ADD COLUMN email text;
