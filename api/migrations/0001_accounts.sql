CREATE TABLE users (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    email text NOT NULL UNIQUE,
    -- NULL for those who sign in only through OIDC.
    password_hash text,
    -- False only where sign-up is open.
    confirmed boolean NOT NULL,
    staff boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE identities (
    issuer text NOT NULL,
    subject text NOT NULL,
    user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
    PRIMARY KEY (issuer, subject)
);

CREATE TABLE sessions (
    token_hash bytea PRIMARY KEY,
    user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON sessions (user_id);

-- Nothing exists, and no name is held, until the address is confirmed.
CREATE TABLE signups (
    token_hash bytea PRIMARY KEY,
    email text NOT NULL,
    password_hash text NOT NULL,
    org text,
    expires_at timestamptz NOT NULL
);

CREATE TABLE password_resets (
    token_hash bytea PRIMARY KEY,
    email text NOT NULL,
    expires_at timestamptz NOT NULL
);
CREATE INDEX ON password_resets (email);

CREATE TABLE attempts (
    key_hash bytea PRIMARY KEY,
    count integer NOT NULL,
    expires_at timestamptz NOT NULL
);

-- A removed organisation keeps its row, for the clusters and audit entries that name it.
CREATE TABLE orgs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL,
    -- Empty allows all.
    jurisdictions text[] NOT NULL DEFAULT '{}',
    version bigint NOT NULL DEFAULT 1,
    created_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz,
    removed_at timestamptz
);
CREATE UNIQUE INDEX ON orgs (name) WHERE removed_at IS NULL;
CREATE INDEX ON orgs (id) WHERE deleted_at IS NOT NULL AND removed_at IS NULL;

-- While an organisation has any, its clusters are paused. Each cause is lifted on its own.
CREATE TABLE suspensions (
    org_id bigint NOT NULL REFERENCES orgs,
    cause text NOT NULL,
    reason text NOT NULL,
    PRIMARY KEY (org_id, cause)
);

CREATE TYPE member_role AS ENUM ('viewer', 'developer', 'admin', 'owner');

CREATE TABLE members (
    org_id bigint NOT NULL REFERENCES orgs,
    user_id bigint NOT NULL REFERENCES users ON DELETE CASCADE,
    role member_role NOT NULL,
    PRIMARY KEY (org_id, user_id)
);
CREATE INDEX ON members (user_id);

CREATE TABLE api_keys (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    org_id bigint NOT NULL REFERENCES orgs,
    name text NOT NULL,
    role member_role NOT NULL,
    token_hash bytea NOT NULL UNIQUE,
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    last_used_at timestamptz
);
CREATE INDEX ON api_keys (org_id, id);

CREATE TABLE invitations (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    org_id bigint NOT NULL REFERENCES orgs,
    email text NOT NULL,
    role member_role NOT NULL,
    -- Its sender is one of these two.
    inviter_id bigint REFERENCES users,
    api_key_id bigint REFERENCES api_keys ON DELETE CASCADE,
    token_hash bytea NOT NULL UNIQUE,
    expires_at timestamptz NOT NULL,
    UNIQUE (org_id, email)
);
CREATE INDEX ON invitations (api_key_id);

CREATE TABLE audit (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    -- NULL for what concerns an account or the whole service.
    org_id bigint REFERENCES orgs,
    at timestamptz NOT NULL DEFAULT now(),
    actor text NOT NULL,
    action text NOT NULL,
    target text NOT NULL,
    details jsonb NOT NULL,
    request_id text
);
CREATE INDEX ON audit (org_id, id);
