-- A read location is a twin of its cluster, as the half of a move is, and names the row it follows.
ALTER TABLE clusters ADD home_id text REFERENCES clusters;
CREATE INDEX ON clusters (home_id) WHERE home_id IS NOT NULL;

-- The key with which a location is linked to others, as its agent last reported.
ALTER TABLE locations ADD public_key text;
