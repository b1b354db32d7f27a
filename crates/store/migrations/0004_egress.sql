-- The id is the project's.
CREATE TABLE ceilings (
    id     TEXT PRIMARY KEY REFERENCES projects (id),
    record TEXT NOT NULL
);

-- The id is the project's id and the secret's name, joined by a slash.
CREATE TABLE secrets (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (id),
    record  TEXT NOT NULL
);
CREATE INDEX secrets_by_project ON secrets (project);

-- The id says what the key signs.
CREATE TABLE signing_keys (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
