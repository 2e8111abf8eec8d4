CREATE TABLE locations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    -- A cluster's URL, with {id} for its id.
    url_template text NOT NULL,
    enrolment_hash bytea UNIQUE,
    enrolment_expires_at timestamptz,
    agent_key text UNIQUE,
    last_seen_at timestamptz,
    -- Counts changes to this location's clusters. Writers hold the row until they commit, so
    -- revisions become visible in order and a poll skips none.
    revision bigint NOT NULL DEFAULT 0
);

-- A removed cluster keeps its row, without secrets, so that its id is never used again.
CREATE TABLE clusters (
    id text PRIMARY KEY,
    org_id bigint NOT NULL REFERENCES orgs,
    name text NOT NULL,
    location_id bigint NOT NULL REFERENCES locations,
    spec jsonb NOT NULL,
    secrets_key_id text,
    secrets bytea,
    generation bigint NOT NULL DEFAULT 0,
    revision bigint NOT NULL DEFAULT 0,
    status jsonb,
    created_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz,
    removed_at timestamptz,
    leftovers text,
    CHECK ((secrets IS NULL) = (removed_at IS NOT NULL))
);
CREATE UNIQUE INDEX clusters_name_key ON clusters (org_id, name) WHERE removed_at IS NULL;
CREATE INDEX ON clusters (location_id, revision) WHERE removed_at IS NULL;
CREATE INDEX ON clusters (org_id) WHERE leftovers IS NOT NULL;
