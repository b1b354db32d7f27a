CREATE TABLE teams (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL UNIQUE,
    record TEXT NOT NULL
);
INSERT INTO teams
SELECT record ->> 'team', record ->> 'team_slug', json_object('id', record ->> 'team', 'name', record ->> 'team_slug')
FROM projects;

-- A row of projects is one environment. The project that a server already has becomes `development`,
-- and gains the other two.
ALTER TABLE projects ADD COLUMN team TEXT NOT NULL DEFAULT '';
ALTER TABLE projects ADD COLUMN name TEXT NOT NULL DEFAULT '';
ALTER TABLE projects ADD COLUMN environment TEXT NOT NULL DEFAULT 'development';
UPDATE projects SET team = record ->> 'team', name = record ->> 'name';
INSERT INTO projects (id, team, name, environment, record)
SELECT id || added, team, name, added, json_set(record, '$.id', id || added, '$.environment', added)
FROM projects, (SELECT 'preview' AS added UNION SELECT 'production');
CREATE UNIQUE INDEX projects_by_name ON projects (team, name, environment);

-- Keys get an id that can be shown. The key that a server already has becomes its operator's.
ALTER TABLE keys RENAME TO first_keys;
CREATE TABLE keys (
    id         TEXT PRIMARY KEY,
    hash       TEXT NOT NULL UNIQUE, -- the key's SHA-256; the key itself is never stored
    team       TEXT NOT NULL REFERENCES teams (id),
    project    TEXT NOT NULL REFERENCES projects (id),
    role       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    record     TEXT NOT NULL
);
CREATE INDEX keys_by_creation ON keys (created_at, id);
CREATE INDEX keys_by_team ON keys (team, created_at, id);
CREATE INDEX keys_by_project ON keys (project, created_at, id);
INSERT INTO keys
SELECT 'key_first', first_keys.id, team, project, 'operator', first_keys.record ->> 'created_at',
       json_set(first_keys.record, '$.id', 'key_first', '$.name', 'first', '$.role', 'operator', '$.team', team)
FROM first_keys JOIN projects ON projects.id = project;
DROP TABLE first_keys;
