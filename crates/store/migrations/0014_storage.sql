-- What each project's rows take: their records, and 256 bytes each for their other columns and indexes.
CREATE TABLE record_bytes (
    project TEXT PRIMARY KEY,
    bytes   BIGINT NOT NULL
) WITHOUT ROWID;

-- A row that is inserted here is added to its project's sum. `count` is 1, 0 or -1.
CREATE VIEW record_change (project, count, added, removed) AS SELECT '', 0, '', '' WHERE FALSE;
CREATE TRIGGER record_change_is_summed INSTEAD OF INSERT ON record_change WHEN NEW.project <> ''
BEGIN
    INSERT INTO record_bytes
    VALUES (NEW.project, 256 * NEW.count + length(CAST(NEW.added AS BLOB)) - length(CAST(NEW.removed AS BLOB)))
    ON CONFLICT (project) DO UPDATE SET bytes = bytes + excluded.bytes;
END;

-- A cascade would come when the parent is gone, and with it the name of the project.
CREATE TRIGGER sessions_go_last BEFORE DELETE ON sessions
BEGIN DELETE FROM commands WHERE session = OLD.id; DELETE FROM interventions WHERE session = OLD.id; END;
CREATE TRIGGER webhooks_go_last BEFORE DELETE ON webhooks
BEGIN DELETE FROM deliveries WHERE webhook = OLD.id; END;

INSERT INTO record_change SELECT sandboxes.project, 1, record, '' FROM sandboxes;
CREATE TRIGGER sandboxes_added AFTER INSERT ON sandboxes
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER sandboxes_changed AFTER UPDATE ON sandboxes
BEGIN INSERT INTO record_change VALUES (NEW.project, 0, NEW.record, OLD.record); END;
CREATE TRIGGER sandboxes_removed AFTER DELETE ON sandboxes
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT sessions.project, 1, record, '' FROM sessions;
CREATE TRIGGER sessions_added AFTER INSERT ON sessions
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER sessions_changed AFTER UPDATE ON sessions
BEGIN INSERT INTO record_change VALUES (NEW.project, 0, NEW.record, OLD.record); END;
CREATE TRIGGER sessions_removed AFTER DELETE ON sessions
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT snapshots.project, 1, record, '' FROM snapshots;
CREATE TRIGGER snapshots_added AFTER INSERT ON snapshots
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER snapshots_changed AFTER UPDATE ON snapshots
BEGIN INSERT INTO record_change VALUES (NEW.project, 0, NEW.record, OLD.record); END;
CREATE TRIGGER snapshots_removed AFTER DELETE ON snapshots
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT drives.project, 1, record, '' FROM drives;
CREATE TRIGGER drives_added AFTER INSERT ON drives
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER drives_changed AFTER UPDATE ON drives
BEGIN INSERT INTO record_change VALUES (NEW.project, 0, NEW.record, OLD.record); END;
CREATE TRIGGER drives_removed AFTER DELETE ON drives
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT templates.project, 1, record, '' FROM templates;
CREATE TRIGGER templates_added AFTER INSERT ON templates
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER templates_changed AFTER UPDATE ON templates
BEGIN INSERT INTO record_change VALUES (NEW.project, 0, NEW.record, OLD.record); END;
CREATE TRIGGER templates_removed AFTER DELETE ON templates
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT secrets.project, 1, record, '' FROM secrets;
CREATE TRIGGER secrets_added AFTER INSERT ON secrets
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER secrets_changed AFTER UPDATE ON secrets
BEGIN INSERT INTO record_change VALUES (NEW.project, 0, NEW.record, OLD.record); END;
CREATE TRIGGER secrets_removed AFTER DELETE ON secrets
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT events.project, 1, record, '' FROM events;
CREATE TRIGGER events_added AFTER INSERT ON events
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER events_removed AFTER DELETE ON events
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT audit.project, 1, record, '' FROM audit;
CREATE TRIGGER audit_added AFTER INSERT ON audit
BEGIN INSERT INTO record_change VALUES (NEW.project, 1, NEW.record, ''); END;
CREATE TRIGGER audit_removed AFTER DELETE ON audit
BEGIN INSERT INTO record_change VALUES (OLD.project, -1, '', OLD.record); END;

INSERT INTO record_change SELECT (SELECT project FROM sessions WHERE id = commands.session), 1, record, '' FROM commands;
CREATE TRIGGER commands_added AFTER INSERT ON commands
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM sessions WHERE id = NEW.session), 1, NEW.record, ''); END;
CREATE TRIGGER commands_changed AFTER UPDATE ON commands
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM sessions WHERE id = NEW.session), 0, NEW.record, OLD.record); END;
CREATE TRIGGER commands_removed AFTER DELETE ON commands
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM sessions WHERE id = OLD.session), -1, '', OLD.record); END;

INSERT INTO record_change SELECT (SELECT project FROM sessions WHERE id = interventions.session), 1, record, '' FROM interventions;
CREATE TRIGGER interventions_added AFTER INSERT ON interventions
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM sessions WHERE id = NEW.session), 1, NEW.record, ''); END;
CREATE TRIGGER interventions_changed AFTER UPDATE ON interventions
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM sessions WHERE id = NEW.session), 0, NEW.record, OLD.record); END;
CREATE TRIGGER interventions_removed AFTER DELETE ON interventions
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM sessions WHERE id = OLD.session), -1, '', OLD.record); END;

INSERT INTO record_change SELECT (SELECT project FROM webhooks WHERE id = deliveries.webhook), 1, record, '' FROM deliveries;
CREATE TRIGGER deliveries_added AFTER INSERT ON deliveries
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM webhooks WHERE id = NEW.webhook), 1, NEW.record, ''); END;
CREATE TRIGGER deliveries_changed AFTER UPDATE ON deliveries
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM webhooks WHERE id = NEW.webhook), 0, NEW.record, OLD.record); END;
CREATE TRIGGER deliveries_removed AFTER DELETE ON deliveries
BEGIN INSERT INTO record_change VALUES ((SELECT project FROM webhooks WHERE id = OLD.webhook), -1, '', OLD.record); END;

INSERT INTO record_change SELECT iif(json_valid(receipts.record), receipts.record ->> 'project', NULL), 1, record, '' FROM receipts;
CREATE TRIGGER receipts_added AFTER INSERT ON receipts
BEGIN INSERT INTO record_change VALUES (iif(json_valid(NEW.record), NEW.record ->> 'project', NULL), 1, NEW.record, ''); END;
CREATE TRIGGER receipts_changed AFTER UPDATE ON receipts
BEGIN INSERT INTO record_change VALUES (iif(json_valid(NEW.record), NEW.record ->> 'project', NULL), 0, NEW.record, OLD.record); END;
CREATE TRIGGER receipts_removed AFTER DELETE ON receipts
BEGIN INSERT INTO record_change VALUES (iif(json_valid(OLD.record), OLD.record ->> 'project', NULL), -1, '', OLD.record); END;
