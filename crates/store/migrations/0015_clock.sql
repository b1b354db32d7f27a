-- One row: what the server last saw of the clock.
CREATE TABLE clock (
    id     TEXT PRIMARY KEY,
    record TEXT NOT NULL
);
INSERT INTO clock SELECT id, record FROM signing_keys WHERE id = 'clock';
DELETE FROM signing_keys WHERE id = 'clock';
