-- What a project has pulled. The id is the project's id and the reference, joined by a slash.
CREATE TABLE pulled_images (
    id         TEXT PRIMARY KEY,
    project    TEXT NOT NULL REFERENCES projects (id),
    image      TEXT NOT NULL REFERENCES images (id),
    expires_at BIGINT NOT NULL, -- 0 if it stays until it is removed
    record     TEXT NOT NULL
);
CREATE INDEX pulled_images_by_project ON pulled_images (project, image);

-- The id is the project's id and the registry, joined by an at sign.
CREATE TABLE registry_logins (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL REFERENCES projects (id),
    record  TEXT NOT NULL
);
CREATE INDEX registry_logins_by_project ON registry_logins (project);
