-- The id of the sandbox that a line of forks began with. One that is no fork has its own.
ALTER TABLE sandboxes ADD COLUMN family TEXT NOT NULL DEFAULT '';
UPDATE sandboxes SET family = id;
CREATE INDEX sandboxes_by_family ON sandboxes (project, family, created_at, id);
