-- The domains that clusters' specs name. Any number may ask for a name, and one may hold it.
CREATE TABLE domains (
    cluster_id text NOT NULL REFERENCES clusters,
    name text NOT NULL,
    proved boolean NOT NULL DEFAULT false,
    -- Why the last look at DNS did not prove it.
    problem text,
    check_at timestamptz NOT NULL DEFAULT now(),
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (cluster_id, name)
);
CREATE UNIQUE INDEX ON domains (name) WHERE proved;
CREATE INDEX ON domains (check_at) WHERE NOT proved;
