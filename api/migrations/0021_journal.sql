-- The accounts, organisations and locations whose access was changed lately. Regions keep an
-- encrypted copy of these, so that a restore brings back nothing that was withdrawn.
CREATE TABLE journal (
    kind text NOT NULL CHECK (kind IN ('user', 'org', 'location')),
    id bigint NOT NULL,
    at timestamptz NOT NULL,
    -- Whether the regions have been told.
    announced boolean NOT NULL,
    page integer NOT NULL GENERATED ALWAYS AS (id % 64) STORED,
    -- Of a user. It tells one that was deleted from a later one with the same id.
    created_at timestamptz,
    PRIMARY KEY (kind, id)
);
CREATE INDEX ON journal (page, at);
CREATE INDEX ON journal (page) WHERE NOT announced;

-- The revision at which each page last changed for a region.
CREATE TABLE journal_pages (
    location_id bigint NOT NULL REFERENCES locations,
    page integer NOT NULL,
    revision bigint NOT NULL,
    PRIMARY KEY (location_id, page)
);

-- When its agent was last answered without being ahead of this database.
ALTER TABLE locations ADD agreed_at timestamptz;

-- Takes a kind, and the column that has the subject's id. Triggers call it, so that no way of
-- withdrawing access can forget to.
CREATE FUNCTION note_in_journal() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    changed jsonb := coalesce(to_jsonb(NEW), to_jsonb(OLD));
    subject bigint := changed ->> TG_ARGV[1];
BEGIN
    INSERT INTO journal (kind, id, at, announced, created_at)
    VALUES (TG_ARGV[0], subject, clock_timestamp(), false,
        CASE TG_TABLE_NAME WHEN 'users' THEN (changed ->> 'created_at')::timestamptz END)
    ON CONFLICT (kind, id) DO UPDATE SET at = excluded.at, announced = false,
        created_at = coalesce(excluded.created_at, journal.created_at);
    RETURN NULL;
END $$;

CREATE TRIGGER journal AFTER DELETE OR UPDATE OF email, password_hash, staff ON users
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('user', 'id');
CREATE TRIGGER journal AFTER DELETE OR UPDATE OF recovery_hashes ON second_factors
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('user', 'user_id');
CREATE TRIGGER journal AFTER UPDATE OF deleted_at, jurisdictions, require_second_factor ON orgs
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('org', 'id');
CREATE TRIGGER journal AFTER DELETE OR UPDATE OF role ON members
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('org', 'org_id');
CREATE TRIGGER journal AFTER DELETE OR UPDATE OF suspended ON api_keys
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('org', 'org_id');
CREATE TRIGGER journal AFTER DELETE OR UPDATE OF suspended ON webhooks
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('org', 'org_id');
CREATE TRIGGER journal AFTER INSERT OR UPDATE OR DELETE ON suspensions
    FOR EACH ROW EXECUTE FUNCTION note_in_journal('org', 'org_id');
CREATE TRIGGER journal AFTER UPDATE OF agent_key ON locations
    FOR EACH ROW WHEN (OLD.agent_key IS DISTINCT FROM NEW.agent_key)
    EXECUTE FUNCTION note_in_journal('location', 'id');
