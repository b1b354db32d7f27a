-- Each row holds one record as JSON. The other columns repeat the fields that
-- queries filter or sort by. A released migration never changes.

CREATE TABLE projects (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- The id is the key's SHA-256. The key itself is never stored.
CREATE TABLE keys (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (id),
    record  TEXT NOT NULL
);

CREATE TABLE images (
    id     TEXT PRIMARY KEY,
    digest TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);

CREATE TABLE image_names (
    id     TEXT PRIMARY KEY,
    image  TEXT NOT NULL REFERENCES images (id),
    record TEXT NOT NULL
);

CREATE TABLE sandboxes (
    id                TEXT PRIMARY KEY,
    project           TEXT NOT NULL REFERENCES projects (id),
    name              TEXT NOT NULL,
    status            TEXT NOT NULL,
    image             TEXT NOT NULL REFERENCES images (id),
    current_snapshot  TEXT NOT NULL, -- empty if there is none
    tags              TEXT NOT NULL,
    created_at        BIGINT NOT NULL,
    status_updated_at BIGINT NOT NULL,
    record            TEXT NOT NULL,
    UNIQUE (project, name)
);
CREATE INDEX sandboxes_by_creation ON sandboxes (project, created_at, id);
CREATE INDEX sandboxes_by_status_change ON sandboxes (project, status_updated_at, id);
CREATE INDEX sandboxes_by_status ON sandboxes (project, status, created_at, id);
CREATE INDEX sandboxes_by_snapshot ON sandboxes (project, current_snapshot, id);

CREATE TABLE sessions (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL,
    sandbox    TEXT NOT NULL REFERENCES sandboxes (id) ON DELETE CASCADE,
    created_at BIGINT NOT NULL,
    stopped_at BIGINT NOT NULL, -- 0 until it has stopped
    record     TEXT NOT NULL
);
CREATE INDEX sessions_by_project ON sessions (project, created_at, id);
CREATE INDEX sessions_by_sandbox ON sessions (sandbox, created_at, id);
CREATE INDEX sessions_unfinished ON sessions (id) WHERE stopped_at = 0;

CREATE TABLE commands (
    id         TEXT PRIMARY KEY,
    session    TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    started_at BIGINT NOT NULL,
    ended      BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX commands_by_session ON commands (session, started_at, id);

-- Snapshots outlive their sandboxes, and deleted ones stay on record.
CREATE TABLE snapshots (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    sandbox    TEXT NOT NULL,
    parent     TEXT NOT NULL, -- empty if there is none
    image      TEXT NOT NULL,
    deleted    BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX snapshots_by_project ON snapshots (project, created_at, id);
CREATE INDEX snapshots_by_sandbox ON snapshots (sandbox, created_at, id);
CREATE INDEX snapshots_kept ON snapshots (sandbox, created_at, id) WHERE deleted = 0;
CREATE INDEX snapshots_by_parent ON snapshots (parent, created_at, id);
CREATE INDEX snapshots_by_expiry ON snapshots (expires_at) WHERE deleted = 0;
