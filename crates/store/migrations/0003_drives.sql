CREATE TABLE drives (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    name       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    updated_at BIGINT NOT NULL,
    record     TEXT NOT NULL,
    UNIQUE (project, name)
);
CREATE INDEX drives_by_creation ON drives (project, created_at, id);
CREATE INDEX drives_by_update ON drives (project, updated_at, id);

-- Always empty. A row is added and removed at once, to set free pages aside.
CREATE TABLE spare (
    bytes BLOB NOT NULL
);
