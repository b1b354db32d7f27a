-- The bucket bears this too, so that no other cluster takes its layers for garbage.
CREATE TABLE identity AS SELECT gen_random_uuid()::TEXT AS id;

-- A row is a lease. `term` is new each time that the node's server starts.
CREATE TABLE nodes (id word PRIMARY KEY, term word UNIQUE, expires_at number, record word);

-- Every commit first takes the next turn of one of its node's lanes. So a node without a lease commits
-- nothing, a lease is not taken away under a commit, and a commit that is sent twice counts once.
CREATE TABLE lanes (
    term word REFERENCES nodes (term) ON DELETE CASCADE, lane number, turn number,
    PRIMARY KEY (term, lane)
);

CREATE FUNCTION take_turn(own_term TEXT, own_lane BIGINT, next_turn BIGINT) RETURNS VOID LANGUAGE plpgsql AS $$
BEGIN
    UPDATE lanes SET turn = next_turn WHERE term = own_term AND lane = own_lane AND turn < next_turn;
    IF FOUND THEN
        RETURN;
    ELSIF EXISTS (SELECT FROM lanes WHERE term = own_term AND lane = own_lane) THEN
        RAISE 'this was committed before' USING ERRCODE = 'FY001';
    END IF;
    RAISE 'this node has no lease' USING ERRCODE = 'FY002';
END $$;

-- Locks are rows, because those of a connection would not outlast a restart of PostgreSQL.
CREATE TABLE locks (
    key word, holder word, term word REFERENCES nodes (term) ON DELETE CASCADE, exclusive number,
    PRIMARY KEY (key, holder)
);
CREATE INDEX ON locks (term);

-- Only other nodes stand in the way: a node's own users of a key take turns before they come here.
CREATE FUNCTION try_lock(wanted TEXT, new_holder TEXT, own_term TEXT, alone BIGINT) RETURNS BIGINT
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(wanted, 0));
    IF EXISTS (SELECT FROM locks WHERE key = wanted AND term <> own_term AND exclusive + alone > 0) THEN
        RETURN 0;
    END IF;
    INSERT INTO locks VALUES (wanted, new_holder, own_term, alone) ON CONFLICT DO NOTHING;
    RETURN 1;
END $$;

-- What a node has yet to act on. It deletes the row once it has.
CREATE TABLE notices (
    id word, node word REFERENCES nodes ON DELETE CASCADE, record word,
    PRIMARY KEY (id, node)
);
CREATE INDEX ON notices (node);

-- The id is that of the image, the snapshot, the drive's version, or the session whose output it is.
CREATE TABLE layers (
    id         word PRIMARY KEY,
    node       word,                   -- that has yet to store it; empty once it is stored
    base       word REFERENCES layers, -- its own id if it builds on none
    project    word,                   -- empty unless it is output
    updated_at number,
    record     word
);
CREATE INDEX ON layers (node, updated_at) WHERE node <> '';
CREATE INDEX ON layers (base);
CREATE INDEX ON layers (project, updated_at) WHERE project <> '';
