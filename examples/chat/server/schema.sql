create table users (
  id text primary key,
  name text not null,
  avatar text not null,
  hue integer not null
);

create table channels (
  id text primary key,
  topic text not null,
  read_only boolean not null default false
);

create table memberships (
  channel_id text references channels,
  user_id text references users,
  read_until timestamptz(3) not null default now(),
  primary key (channel_id, user_id)
);

create table messages (
  id text primary key default gen_random_uuid(),
  channel_id text not null references channels,
  sender_id text not null references users,
  parent_id text references messages,
  body text not null,
  created_at timestamptz(3) not null default now(),
  deleted_at timestamptz(3)
);

create table reactions (
  message_id text references messages,
  user_id text references users,
  emoji text,
  primary key (message_id, user_id, emoji)
);

create table typing (
  channel_id text references channels,
  user_id text references users,
  at timestamptz(3) not null,
  primary key (channel_id, user_id)
);
