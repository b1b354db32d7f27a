-- What was done to a session from outside: signals, stops and restarts of the server.
CREATE TABLE interventions (
    id      TEXT PRIMARY KEY,
    session TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    command TEXT NOT NULL, -- empty if it concerns the whole session
    record  TEXT NOT NULL
);
CREATE INDEX interventions_by_session ON interventions (session, command);
