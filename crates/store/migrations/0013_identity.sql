-- One row: the stamp that the pools must have.
CREATE TABLE identity (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);

-- Volumes that may be in a pool although no record names them: those that are being made, and those whose
-- record has been removed. A deleted snapshot needs no row, since it stays on record.
CREATE TABLE unclaimed_volumes (
    id         TEXT PRIMARY KEY,
    created_at BIGINT NOT NULL
) WITHOUT ROWID;

CREATE TRIGGER snapshot_claims_volume AFTER INSERT ON snapshots BEGIN
    DELETE FROM unclaimed_volumes WHERE id = NEW.id;
END;

CREATE TRIGGER image_claims_volume AFTER INSERT ON images BEGIN
    DELETE FROM unclaimed_volumes WHERE id = NEW.id;
END;

CREATE TRIGGER drive_claims_volume AFTER INSERT ON drives BEGIN
    DELETE FROM unclaimed_volumes WHERE id = NEW.record ->> 'volume';
END;

CREATE TRIGGER drive_changes_volume AFTER UPDATE ON drives
WHEN NEW.record ->> 'volume' != OLD.record ->> 'volume' BEGIN
    DELETE FROM unclaimed_volumes WHERE id IN (NEW.record ->> 'volume', OLD.record ->> 'volume');
    INSERT INTO unclaimed_volumes VALUES (OLD.record ->> 'volume', unixepoch() * 1000);
END;
