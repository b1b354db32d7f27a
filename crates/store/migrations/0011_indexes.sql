-- With these, a stop, a start-up and the janitor cost the same however much is on record.
CREATE INDEX sandboxes_by_image ON sandboxes (image, project);
CREATE INDEX sandboxes_stopped ON sandboxes (status_updated_at, current_snapshot) WHERE status = 'stopped';
CREATE INDEX commands_unfinished ON commands (session, started_at, id) WHERE ended = 0;
CREATE INDEX snapshots_kept_by_image ON snapshots (image) WHERE deleted = 0;
CREATE INDEX snapshots_kept_by_parent ON snapshots (parent) WHERE deleted = 0;
CREATE INDEX image_names_by_image ON image_names (image);
CREATE INDEX pulled_images_by_image ON pulled_images (image);
CREATE INDEX pulled_images_by_expiry ON pulled_images (expires_at);
