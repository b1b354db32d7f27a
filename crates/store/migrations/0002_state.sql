-- The id is the project's id and the template's name, joined by a slash.
CREATE TABLE templates (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (id),
    hash    TEXT NOT NULL, -- empty unless it was built from steps
    record  TEXT NOT NULL
);
CREATE INDEX templates_by_hash ON templates (project, hash);

-- What requests with an Idempotency-Key did. The id is a keyed hash of the project and the key.
CREATE TABLE receipts (
    id         TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX receipts_by_age ON receipts (created_at);
