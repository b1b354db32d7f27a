-- The tables that a single server has too, whose migrations say what the columns mean.
-- A released migration never changes.

-- Text that sorts by its bytes, whatever the database's locale.
CREATE DOMAIN word AS TEXT COLLATE "C" NOT NULL;
CREATE DOMAIN number AS BIGINT NOT NULL;

CREATE FUNCTION instr(whole TEXT, part TEXT) RETURNS INTEGER IMMUTABLE RETURN strpos(whole, part);
CREATE FUNCTION milliseconds() RETURNS BIGINT RETURN extract(epoch FROM clock_timestamp()) * 1000;

CREATE TABLE teams (id word PRIMARY KEY, name word UNIQUE, record word);

CREATE TABLE projects (
    id word PRIMARY KEY, team word, name word, environment word, record word,
    UNIQUE (team, name, environment)
);

CREATE TABLE keys (
    id word PRIMARY KEY, hash word UNIQUE, team word REFERENCES teams, project word REFERENCES projects,
    role word, created_at number, record word
);
CREATE INDEX ON keys (created_at, id);
CREATE INDEX ON keys (team, created_at, id);
CREATE INDEX ON keys (project, created_at, id);

CREATE TABLE images (id word PRIMARY KEY, digest word UNIQUE, record word);

CREATE TABLE image_names (id word PRIMARY KEY, image word REFERENCES images, record word);
CREATE INDEX ON image_names (image);

CREATE TABLE pulled_images (
    id word PRIMARY KEY, project word REFERENCES projects, image word REFERENCES images, expires_at number,
    record word
);
CREATE INDEX ON pulled_images (project, image);
CREATE INDEX ON pulled_images (image);
CREATE INDEX ON pulled_images (expires_at);

CREATE TABLE registry_logins (id word PRIMARY KEY, project word REFERENCES projects, record word);
CREATE INDEX ON registry_logins (project);

CREATE TABLE sandboxes (
    id word PRIMARY KEY, project word REFERENCES projects, name word, status word, image word REFERENCES images,
    current_snapshot word, tags word, preview_stem word, family word, created_at number,
    status_updated_at number, record word,
    UNIQUE (project, name)
);
CREATE INDEX ON sandboxes (project, created_at, id);
CREATE INDEX ON sandboxes (project, status_updated_at, id);
CREATE INDEX ON sandboxes (project, status, created_at, id);
CREATE INDEX ON sandboxes (project, current_snapshot, id);
CREATE INDEX ON sandboxes (project, family, created_at, id);
CREATE INDEX ON sandboxes (preview_stem);
CREATE INDEX ON sandboxes (image, project);
CREATE INDEX ON sandboxes (status_updated_at, current_snapshot) WHERE status = 'stopped';

CREATE TABLE sessions (
    id word PRIMARY KEY, project word, sandbox word REFERENCES sandboxes ON DELETE CASCADE, node word,
    vcpus number, created_at number, stopped_at number, record word
);
CREATE INDEX ON sessions (project, created_at, id);
CREATE INDEX ON sessions (sandbox, created_at, id);
CREATE INDEX ON sessions (node) WHERE stopped_at = 0;
CREATE INDEX ON sessions (project, sandbox, vcpus) WHERE stopped_at = 0;

CREATE TABLE starts (
    id word PRIMARY KEY, project word, node word, booting number, vcpus number, created_at number, record word
);
CREATE INDEX ON starts (project, created_at);
CREATE INDEX ON starts (project) WHERE booting = 1;

CREATE TABLE commands (
    id word PRIMARY KEY, session word REFERENCES sessions ON DELETE CASCADE, started_at number, ended number,
    record word
);
CREATE INDEX ON commands (session, started_at, id);
CREATE INDEX ON commands (session, started_at, id) WHERE ended = 0;

CREATE TABLE interventions (
    id word PRIMARY KEY, session word REFERENCES sessions ON DELETE CASCADE, command word, record word
);
CREATE INDEX ON interventions (session, command);

CREATE TABLE snapshots (
    id word PRIMARY KEY, project word REFERENCES projects, sandbox word, parent word, image word,
    deleted number, created_at number, expires_at number, record word
);
CREATE INDEX ON snapshots (project, created_at, id);
CREATE INDEX ON snapshots (sandbox, created_at, id);
CREATE INDEX ON snapshots (sandbox, created_at, id) WHERE deleted = 0;
CREATE INDEX ON snapshots (parent, created_at, id);
CREATE INDEX ON snapshots (parent) WHERE deleted = 0;
CREATE INDEX ON snapshots (image) WHERE deleted = 0;
CREATE INDEX ON snapshots (expires_at) WHERE deleted = 0;

CREATE TABLE templates (id word PRIMARY KEY, project word REFERENCES projects, hash word, record word);
CREATE INDEX ON templates (project, hash);

CREATE TABLE receipts (id word PRIMARY KEY, created_at number, record word);
CREATE INDEX ON receipts (created_at);

CREATE TABLE drives (
    id word PRIMARY KEY, project word REFERENCES projects, name word, version word, created_at number,
    updated_at number, record word,
    UNIQUE (project, name)
);
CREATE INDEX ON drives (project, created_at, id);
CREATE INDEX ON drives (project, updated_at, id);
CREATE INDEX ON drives (version);

CREATE TABLE writers (id word PRIMARY KEY, session word, node word, record word);
CREATE INDEX ON writers (session);

CREATE TABLE ceilings (id word PRIMARY KEY REFERENCES projects, record word);

CREATE TABLE secrets (id word PRIMARY KEY, project word REFERENCES projects, record word);
CREATE INDEX ON secrets (project);

CREATE TABLE signing_keys (id word PRIMARY KEY, record word);

CREATE TABLE events (
    project word, id number, at number, type word, sandbox word, record word,
    PRIMARY KEY (project, id)
);
CREATE INDEX ON events (project, sandbox, id);

CREATE TABLE event_horizons (project word PRIMARY KEY, event number);

CREATE TABLE webhooks (id word PRIMARY KEY, project word REFERENCES projects, created_at number, record word);
CREATE INDEX ON webhooks (project, created_at, id);

CREATE TABLE deliveries (
    id word PRIMARY KEY, webhook word REFERENCES webhooks ON DELETE CASCADE, event number, state word,
    due_at number, record word
);
CREATE INDEX ON deliveries (webhook, event, id);
CREATE INDEX ON deliveries (webhook, due_at, id) WHERE due_at > 0;

CREATE TABLE audit (
    id word PRIMARY KEY, at number, kept_until number, team word, project word, reader word, key_id word,
    actor word, action word, objects word, outcome word, record word
);
CREATE INDEX ON audit (at, id);
CREATE INDEX ON audit (team, at, id);
CREATE INDEX ON audit (project, at, id);

CREATE FUNCTION refuse_audit_change() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN RAISE 'the audit log is append-only'; END $$;

-- For each row, since one for the statement would also fire on an `INSERT … ON CONFLICT` that only inserts.
CREATE TRIGGER is_not_changed BEFORE UPDATE ON audit FOR EACH ROW EXECUTE FUNCTION refuse_audit_change();

CREATE TRIGGER is_not_emptied BEFORE TRUNCATE ON audit EXECUTE FUNCTION refuse_audit_change();

CREATE TRIGGER is_not_deleted_early BEFORE DELETE ON audit
FOR EACH ROW WHEN (OLD.kept_until > milliseconds()) EXECUTE FUNCTION refuse_audit_change();
