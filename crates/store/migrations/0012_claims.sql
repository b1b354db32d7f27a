-- Quotas and drives' writers are counted in the database, so that they can hold across a cluster's nodes.
-- `node` is empty on a single server.
ALTER TABLE sessions ADD COLUMN node TEXT NOT NULL DEFAULT '';
ALTER TABLE sessions ADD COLUMN vcpus BIGINT NOT NULL DEFAULT 0;
UPDATE sessions SET vcpus = record ->> 'vcpus' WHERE stopped_at = 0;
DROP INDEX sessions_unfinished;
CREATE INDEX sessions_unfinished ON sessions (node) WHERE stopped_at = 0;
CREATE INDEX sessions_charged ON sessions (project, sandbox, vcpus) WHERE stopped_at = 0;

CREATE TABLE starts (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL,
    node       TEXT NOT NULL,
    booting    BIGINT NOT NULL,
    vcpus      BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX starts_by_project ON starts (project, created_at);
CREATE INDEX starts_booting ON starts (project) WHERE booting = 1;

-- The id is the drive's.
CREATE TABLE writers (
    id      TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    node    TEXT NOT NULL,
    record  TEXT NOT NULL
);
CREATE INDEX writers_by_session ON writers (session);
INSERT INTO writers
SELECT drive.value ->> 'drive', sessions.id, '', json_object(
    'drive', drive.value ->> 'drive', 'session', sessions.id, 'sandbox_name', record ->> 'sandbox_name',
    'slot', record ->> 'slot', 'volume', drive.value ->> '$.mount.drive')
FROM sessions, json_each(record, '$.drives') AS drive
WHERE stopped_at = 0 AND drive.value ->> '$.mount.quota' IS NOT NULL;

ALTER TABLE drives ADD COLUMN version TEXT NOT NULL DEFAULT '';
