CREATE TABLE webhooks (
    id text PRIMARY KEY,
    org_id bigint NOT NULL REFERENCES orgs,
    -- The rest of the URL is among the secrets.
    origin text NOT NULL,
    secrets bytea NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    last_attempt_at timestamptz,
    last_error text
);
CREATE INDEX ON webhooks (org_id, id);

-- The outbox. Payloads are encrypted, because mail holds tokens.
CREATE TABLE jobs (
    id text PRIMARY KEY,
    queue text NOT NULL,
    -- Of a webhook.
    org_id bigint,
    secrets bytea NOT NULL,
    attempts integer NOT NULL DEFAULT 0,
    run_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON jobs (queue, run_at);
CREATE INDEX ON jobs (org_id) WHERE org_id IS NOT NULL;

-- What requests with an Idempotency-Key were answered.
CREATE TABLE replies (
    id text PRIMARY KEY,
    secrets bytea NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON replies (expires_at);
