CREATE TABLE locations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('region', 'customer', 'local')),
    org_id bigint REFERENCES orgs CHECK ((org_id IS NOT NULL) = (kind = 'customer')),
    name text NOT NULL,
    jurisdiction text NOT NULL,
    -- A cluster's URL, with {id} for its id.
    url_template text NOT NULL,
    outbound_addresses text[] NOT NULL,
    enrolment_hash bytea UNIQUE,
    enrolment_expires_at timestamptz,
    agent_key text UNIQUE,
    -- What the agent last said of itself.
    version text,
    allowed_ranges text NOT NULL DEFAULT '',
    last_seen_at timestamptz,
    -- Whether people have been told that it fell silent.
    silent boolean NOT NULL DEFAULT false,
    -- Counts what the agent must hear. Writers hold the row until they commit, so revisions
    -- become visible in order and a poll skips none.
    revision bigint NOT NULL DEFAULT 1,
    removed_at timestamptz
);
CREATE UNIQUE INDEX ON locations (coalesce(org_id, 0), name) WHERE removed_at IS NULL;

-- A removed cluster keeps its row, without secrets, so that its id is never used again.
CREATE TABLE clusters (
    id text PRIMARY KEY,
    org_id bigint NOT NULL REFERENCES orgs,
    name text NOT NULL,
    location_id bigint NOT NULL REFERENCES locations,
    spec jsonb NOT NULL,
    secrets bytea,
    generation bigint NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz,
    removed_at timestamptz,
    leftovers text,
    CHECK ((secrets IS NULL) = (removed_at IS NOT NULL))
);
CREATE UNIQUE INDEX ON clusters (org_id, name) WHERE removed_at IS NULL;
CREATE INDEX ON clusters (location_id, revision) WHERE removed_at IS NULL;
CREATE INDEX ON clusters (org_id) WHERE leftovers IS NOT NULL;

-- Rewritten on every heartbeat, so it is apart from the clusters, with room to update in place.
CREATE TABLE cluster_statuses (
    cluster_id text PRIMARY KEY REFERENCES clusters,
    status jsonb,
    -- The last phase in the event log.
    logged_phase text NOT NULL DEFAULT 'provisioning',
    -- The last phase that mail and webhooks told of, and when to consider telling again.
    alerted_phase text,
    alert_at timestamptz
) WITH (fillfactor = 50);
CREATE INDEX ON cluster_statuses (alert_at) WHERE alert_at IS NOT NULL;

CREATE TABLE events (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cluster_id text NOT NULL REFERENCES clusters,
    at timestamptz NOT NULL DEFAULT now(),
    kind text NOT NULL,
    message text NOT NULL,
    -- Set by a location, which may report an event twice.
    key text
);
CREATE INDEX ON events (cluster_id, id);
CREATE INDEX ON events (at);
CREATE UNIQUE INDEX ON events (cluster_id, md5(key)) WHERE key IS NOT NULL;

-- Anyone can run an agent, so a cluster keeps only its newest events. Rows that another
-- transaction is deleting are skipped, because waiting for them could deadlock.
CREATE FUNCTION trim_events() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM events WHERE id = ANY (ARRAY(
        SELECT id FROM events WHERE cluster_id = NEW.cluster_id AND id <= (
            SELECT id FROM events WHERE cluster_id = NEW.cluster_id
            ORDER BY id DESC OFFSET 1000 LIMIT 1)
        FOR UPDATE SKIP LOCKED));
    RETURN NULL;
END $$;
CREATE TRIGGER trim_events AFTER INSERT ON events FOR EACH ROW EXECUTE FUNCTION trim_events();

-- Each lives for the seconds that someone waits for its answer, and stays out of backups' WAL.
CREATE UNLOGGED TABLE inquiries (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    location_id bigint NOT NULL,
    revision bigint NOT NULL,
    cluster_id text NOT NULL,
    topic jsonb NOT NULL,
    answered boolean NOT NULL DEFAULT false,
    answer text,
    expires_at timestamptz NOT NULL
);

CREATE TABLE signing_keys (
    -- The public key, in base64url.
    id text PRIMARY KEY,
    secrets bytea NOT NULL,
    signs_from timestamptz NOT NULL
);
