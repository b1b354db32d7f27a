-- One row: what the nodes last saw of the clock.
CREATE TABLE clock (id word PRIMARY KEY, record word);
INSERT INTO clock SELECT id, record FROM signing_keys WHERE id = 'clock';
DELETE FROM signing_keys WHERE id = 'clock';

-- Changes at random whenever this database adopts the bucket, by which a node learns that it may lack records.
ALTER TABLE identity ADD adoption BIGINT NOT NULL DEFAULT 0;
