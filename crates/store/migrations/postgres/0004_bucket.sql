-- A dump that is restored, or a database that is made from this one, gets other object ids. A standby and
-- pg_upgrade keep them.
CREATE FUNCTION current_place() RETURNS TEXT LANGUAGE sql STABLE AS $$
    SELECT oid || '/' || 'identity'::regclass::oid FROM pg_database WHERE datname = current_database()
$$;
ALTER TABLE identity ADD place TEXT;
UPDATE identity SET place = current_place();

-- Each is put here and then in the bucket. So a database that lacks the bucket's is a copy that has fallen behind.
CREATE TABLE generations (id word PRIMARY KEY, position BIGINT GENERATED ALWAYS AS IDENTITY);

-- The layers whose records have gone, and whose objects are yet to. No other object is ever removed.
CREATE TABLE removals (id word PRIMARY KEY, due_at number);

-- The node that keeps a layer which cannot be stored. `node` is then empty, so that it is not lost with a lease.
ALTER TABLE layers ADD pinned_to word DEFAULT '';
CREATE INDEX ON layers (pinned_to) WHERE pinned_to <> '';
