-- The id counts from 1 in each project. The record holds 0 in its place.
CREATE TABLE events (
    project TEXT NOT NULL,
    id      BIGINT NOT NULL,
    at      BIGINT NOT NULL,
    type    TEXT NOT NULL,
    sandbox TEXT NOT NULL, -- its name; empty if there is none
    record  TEXT NOT NULL,
    PRIMARY KEY (project, id)
) WITHOUT ROWID;
CREATE INDEX events_by_sandbox ON events (project, sandbox, id);

-- The last of each project's events that retention has removed.
CREATE TABLE event_horizons (
    project TEXT PRIMARY KEY,
    event   BIGINT NOT NULL
);

CREATE TABLE webhooks (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX webhooks_by_project ON webhooks (project, created_at, id);

CREATE TABLE deliveries (
    id      TEXT PRIMARY KEY,
    webhook TEXT NOT NULL REFERENCES webhooks (id) ON DELETE CASCADE,
    event   BIGINT NOT NULL,
    state   TEXT NOT NULL,
    due_at  BIGINT NOT NULL, -- 0 if no attempt is left to make
    record  TEXT NOT NULL
);
CREATE INDEX deliveries_by_event ON deliveries (webhook, event, id);
CREATE INDEX deliveries_due ON deliveries (webhook, due_at, id) WHERE due_at > 0;

-- The columns about the actor are empty if there is none.
CREATE TABLE audit (
    id         TEXT PRIMARY KEY,
    at         BIGINT NOT NULL,
    kept_until BIGINT NOT NULL,
    team       TEXT NOT NULL,
    project    TEXT NOT NULL,
    reader     TEXT NOT NULL, -- the least role that sees it
    key_id     TEXT NOT NULL,
    actor      TEXT NOT NULL,
    action     TEXT NOT NULL,
    objects    TEXT NOT NULL, -- with a space before and after each
    outcome    TEXT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX audit_by_time ON audit (at, id);
CREATE INDEX audit_by_team ON audit (team, at, id);
CREATE INDEX audit_by_project ON audit (project, at, id);

CREATE TRIGGER audit_is_not_changed BEFORE UPDATE ON audit
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

-- `REPLACE` would delete a row without firing the next trigger.
CREATE TRIGGER audit_is_not_replaced BEFORE INSERT ON audit
WHEN EXISTS (SELECT 1 FROM audit WHERE id = NEW.id OR rowid = NEW.rowid)
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;

CREATE TRIGGER audit_is_not_deleted_early BEFORE DELETE ON audit
WHEN OLD.kept_until > unixepoch('subsec') * 1000
BEGIN SELECT RAISE(ABORT, 'the audit log is append-only'); END;
