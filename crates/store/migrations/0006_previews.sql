-- What the subdomains of a sandbox's previews begin with. Empty if it has none.
ALTER TABLE sandboxes ADD COLUMN preview_stem TEXT NOT NULL DEFAULT '';
CREATE INDEX sandboxes_by_preview ON sandboxes (preview_stem);
