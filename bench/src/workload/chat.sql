CREATE TABLE channels (id text PRIMARY KEY, name text NOT NULL);
CREATE TABLE memberships (channel_id text, user_id text, role text NOT NULL);
CREATE TABLE messages (
  id text, channel_id text NOT NULL, sender_id text NOT NULL, parent_id text, mention_id text,
  body text NOT NULL, created_at bigint NOT NULL
);
CREATE TABLE reactions (message_id text, user_id text, emoji text);

-- The last channel has no members, so a message in it reaches only the user it mentions.
INSERT INTO channels SELECT 'c' || n, 'Channel ' || n FROM generate_series(0, :channels) n;

INSERT INTO memberships
SELECT 'c0', 'u' || n, 'member' FROM generate_series(0, :users - 1) n
UNION
SELECT 'c' || (n + next) % :channels, 'u' || n, 'member'
FROM generate_series(0, :users - 1) n, generate_series(0, 3) next;

-- Each channel has 100 regular senders.
CREATE FUNCTION bench.sender(channel int, n bigint) RETURNS text IMMUTABLE
  RETURN 'u' || ((channel + :channels * bench.pick(n, 1, 100)) % :users)::text;

-- Counted from the newest, so that more data only adds older rows. Of every 20 messages in a
-- channel, 4 reply to one. Each user has 2 mentions.
INSERT INTO messages
SELECT bench.id(n), 'c' || channel, bench.sender(channel, n),
  CASE WHEN place % 20 < 4 THEN bench.id(n + (4 - place % 20) * :channels) END,
  CASE WHEN place % 2 = 0 AND n < 4 * :users THEN 'u' || (place / 2 * :channels + channel)::bigint * 7919 % :users END,
  phrases.text, bench.moment(n)
FROM (SELECT n, n % :channels AS channel, n / :channels AS place FROM generate_series(:messages - 1, 0, -1) n) numbers
JOIN bench.phrases ON phrases.id = bench.pick(n, 2, :phrases);

INSERT INTO reactions
SELECT bench.id(n), bench.sender(n % :channels, n + length(emoji)), emoji
FROM generate_series(:messages - 1, 0, -1) n, unnest('{heart,thumbs_up}'::text[]) emoji
WHERE n / :channels % 3 = 0;

ALTER TABLE memberships ADD PRIMARY KEY (channel_id, user_id);
ALTER TABLE messages ADD PRIMARY KEY (id);
ALTER TABLE reactions ADD PRIMARY KEY (message_id, user_id, emoji);

-- zero-cache copies these to its replica, and has no others.
CREATE INDEX ON memberships (user_id, channel_id);
CREATE INDEX ON messages (channel_id, parent_id, created_at, id);
CREATE INDEX ON messages (parent_id, created_at, id);
CREATE INDEX ON messages (mention_id, created_at, id);

CREATE SEQUENCE bench.posts;

-- Adds messages to `spread` channels in turn, from `first`.
CREATE FUNCTION bench.post(first int, spread int, messages int, mention int, mark text) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  INSERT INTO public.messages
  SELECT bench.id(-n), 'c' || channel, bench.sender(channel, n), NULL, 'u' || mention,
    mark || (SELECT text FROM bench.phrases WHERE id = n % :phrases), bench.moment(-n)
  FROM (SELECT nextval('bench.posts') AS n, first + i % spread AS channel FROM generate_series(0, messages - 1) i) drafts;
END $$;

-- Commits in Postgres itself, where a round trip for each would use up the machine.
CREATE PROCEDURE bench.post_singly(transactions int) LANGUAGE plpgsql AS $$
BEGIN
  FOR i IN 1..transactions LOOP
    PERFORM bench.post(floor(random() * :channels)::int, 1, 1, NULL, '');
    COMMIT;
  END LOOP;
END $$;

CREATE FUNCTION bench.delete_oldest(channel int) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM messages WHERE id = (
    SELECT id FROM messages WHERE channel_id = 'c' || channel AND parent_id IS NULL
    ORDER BY parent_id, created_at LIMIT 1);
END $$;

-- Adds a message, edits it and deletes the channel's oldest, so that the table keeps its size.
CREATE PROCEDURE bench.turn_over(channel int) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM bench.post(channel, 1, 1, NULL, '');
  COMMIT;
  UPDATE messages SET body = body || ' (edited)' WHERE id = (SELECT bench.id(-currval('bench.posts')));
  PERFORM bench.delete_oldest(channel);
END $$;
