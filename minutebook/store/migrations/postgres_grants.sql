-- What the services need. They can add to the log, but cannot change or remove a row of it.
GRANT USAGE ON SCHEMA minutebook TO {role};
GRANT SELECT ON ALL TABLES IN SCHEMA minutebook TO {role};
GRANT INSERT ON events, epochs, snapshots TO {role};
GRANT INSERT, DELETE ON contents, claims, blob_chunks, directory TO {role};
GRANT UPDATE (name, email) ON directory TO {role};
GRANT INSERT, UPDATE (master_id, wrapped) ON keys TO {role};
GRANT INSERT, UPDATE ON relays, confirmed_server TO {role};
GRANT INSERT, UPDATE, DELETE ON idempotency, blobs, leases, offers TO {role};
GRANT INSERT, UPDATE, DELETE ON collectors, token_uses TO {role};
GRANT INSERT, UPDATE, DELETE ON anchors, anchor_receipts TO {role};
GRANT INSERT, UPDATE, DELETE ON otlp_records, otlp_messages, otlp_routes TO {role};
GRANT INSERT, UPDATE (hash) ON tree_nodes TO {role};
GRANT INSERT, UPDATE (checkpoint, refusal) ON signer TO {role};
GRANT INSERT, UPDATE (settled) ON lost_events TO {role};
GRANT INSERT, UPDATE, DELETE ON timestamps TO {role};
