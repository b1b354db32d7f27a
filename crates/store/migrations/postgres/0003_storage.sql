-- What each project's rows take, as on a single server. Here every change is a row of its own until they
-- are folded, so that a project's commits do not wait for one another at its sum.
CREATE TABLE record_bytes (project word, bytes number);
CREATE INDEX ON record_bytes (project);

-- The argument says where a row's project is found.
CREATE FUNCTION count_record() RETURNS TRIGGER LANGUAGE plpgsql AS $$
DECLARE
    subject RECORD := CASE TG_OP WHEN 'DELETE' THEN OLD ELSE NEW END;
    change BIGINT := COALESCE(256 + octet_length(NEW.record), 0) - COALESCE(256 + octet_length(OLD.record), 0);
    payer TEXT;
BEGIN
    CASE TG_ARGV[0]
    WHEN 'row' THEN payer := subject.project;
    WHEN 'session' THEN SELECT project INTO payer FROM sessions WHERE id = subject.session;
    WHEN 'webhook' THEN SELECT project INTO payer FROM webhooks WHERE id = subject.webhook;
    WHEN 'record' THEN payer := substring(subject.record FROM '"project":"([^"]+)"');
    END CASE;
    IF payer <> '' AND change <> 0 THEN
        INSERT INTO record_bytes VALUES (payer, change);
    END IF;
    RETURN NULL;
END $$;

DO $$
DECLARE
    counted TEXT;
    source TEXT;
BEGIN
    FOR counted, source IN VALUES
        ('sandboxes', 'row'), ('sessions', 'row'), ('snapshots', 'row'), ('drives', 'row'), ('templates', 'row'),
        ('secrets', 'row'), ('events', 'row'), ('audit', 'row'), ('commands', 'session'),
        ('interventions', 'session'), ('deliveries', 'webhook'), ('receipts', 'record')
    LOOP
        EXECUTE format('CREATE TRIGGER is_counted AFTER INSERT OR UPDATE OR DELETE ON %I
            FOR EACH ROW EXECUTE FUNCTION count_record(%L)', counted, source);
        -- No receipt names its project yet.
        CONTINUE WHEN source = 'record';
        EXECUTE format('INSERT INTO record_bytes SELECT project, sum(256 + octet_length(counted.record))
            FROM %I AS counted %s WHERE project <> '''' GROUP BY project', counted, CASE source
                WHEN 'session' THEN 'JOIN sessions ON sessions.id = session'
                WHEN 'webhook' THEN 'JOIN webhooks ON webhooks.id = webhook'
            END);
    END LOOP;
END $$;

-- A cascade would come when the parent is gone, and with it the name of the project.
CREATE FUNCTION remove_children() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    IF TG_TABLE_NAME = 'sessions' THEN
        DELETE FROM commands WHERE session = OLD.id;
        DELETE FROM interventions WHERE session = OLD.id;
    ELSE
        DELETE FROM deliveries WHERE webhook = OLD.id;
    END IF;
    RETURN OLD;
END $$;
CREATE TRIGGER goes_last BEFORE DELETE ON sessions FOR EACH ROW EXECUTE FUNCTION remove_children();
CREATE TRIGGER goes_last BEFORE DELETE ON webhooks FOR EACH ROW EXECUTE FUNCTION remove_children();

-- What a session has written to its disk, its drives and its output, as its node last said.
CREATE TABLE session_bytes (session word PRIMARY KEY REFERENCES sessions ON DELETE CASCADE, bytes number);
