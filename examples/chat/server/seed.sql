insert into users values
  ('fox', 'Demo Fox', '🦊', 45),
  ('owl', 'Demo Owl', '🦉', 290),
  ('otter', 'Demo Otter', '🦦', 200),
  ('bear', 'Demo Bear', '🐻', 140),
  ('bot', 'Demo Bot', '🤖', 255);

insert into channels values
  ('general', 'A long history, of which only what you look at is synced', false),
  ('announcements', 'Read-only: post here to watch the server refuse and the client roll back', true),
  ('design', 'Unread counts come from a Postgres view', false),
  ('random', 'Messages reach members only', false);

insert into memberships (channel_id, user_id, read_until)
select channels.id, users.id, now() - interval '1 hour'
from channels, users
where channels.id <> 'random' or users.id in ('owl', 'otter');

-- With the six below, #general has 50,000 messages.
insert into messages (id, channel_id, sender_id, body, created_at)
select
  'history-' || n,
  'general',
  (array['fox', 'owl', 'otter', 'bear'])[1 + abs(hashint4(n) % 4)],
  format('Message %s. %s', to_char(n, 'FM99,999'), (array[
    'Scroll up and the window grows by fifty.',
    'This one was generated to give the channel a past.',
    'It was downloaded only because it is in your window.',
    'React to an old message and every window that shows it follows.',
    'Reload the page: what you have seen comes back from the browser''s own store.',
    'Delete a message and the next older one takes its place in the window.',
    'Postgres holds the truth, and the browser holds a slice of it.'
  ])[1 + n % 7]),
  now() - interval '1 hour' - (49994 - n) * interval '7 minutes'
from generate_series(1, 49994) n;

insert into reactions
select 'history-' || n, user_id, emoji
from generate_series(1, 49994) n,
  (values (9, 'owl', '👍'), (18, 'bear', '👍'), (25, 'otter', '🎉')) as pattern (step, user_id, emoji)
where n % step = 0;

insert into messages (id, channel_id, sender_id, parent_id, body, created_at)
select id, channel_id, sender_id, parent_id, body, now() - minutes_ago * interval '1 minute'
from (values
  ('welcome', 'general', 'bot', null, 32, 'Welcome. This chat runs the stock Zero client on Syncline, and every account in it is a demo.'),
  ('windows', 'general', 'owl', null, 27, 'Open a second window as another account. Messages, reactions and typing show up in both.'),
  ('psql', 'general', 'otter', null, 21, 'Does it notice writes that go straight to Postgres?'),
  ('psql-1', 'general', 'bear', 'psql', 20, 'It follows the replication stream, so any write counts.'),
  ('psql-2', 'general', 'owl', 'psql', 19, 'Try the psql line that make dev printed.'),
  ('psql-3', 'general', 'otter', 'psql', 18, 'There it is, in both windows.'),
  ('refusal', 'general', 'bear', null, 12, 'Post in #announcements: the message appears at once, the server refuses it, and it is rolled back.'),
  ('scroll', 'general', 'fox', null, 6, 'This channel began with 50,000 messages. The page asks for the newest 50, and for more as you scroll.'),
  ('join', 'general', 'owl', null, 2, 'And #random stays empty until you join it. The server decides who may read what.'),
  ('read-only', 'announcements', 'bot', null, 90, 'This channel is read-only, but only the server enforces that. Send something and watch.'),
  ('badge-1', 'design', 'otter', null, 40, 'The badge on this channel was one row of a view, which counts the messages newer than your last visit.'),
  ('badge-2', 'design', 'bear', null, 35, 'Opening the channel moved that mark, and the badge went away in all your windows.'),
  ('badge-3', 'design', 'owl', null, 30, 'The page follows your system''s light or dark setting, too.'),
  ('members', 'random', 'otter', null, 50, 'You are in. Leave again and these rows are withdrawn from your browser.')
) as seed (id, channel_id, sender_id, parent_id, minutes_ago, body);

insert into reactions values
  ('welcome', 'fox', '🎉'), ('welcome', 'owl', '🎉'), ('welcome', 'bear', '🎉'), ('welcome', 'otter', '❤️'),
  ('refusal', 'otter', '👀'), ('scroll', 'owl', '👍'), ('scroll', 'bear', '👍');
