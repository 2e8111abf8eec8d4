-- Syncline keeps these up to date, and clients read them as tables.

create or replace view unread_counts as
select memberships.user_id, memberships.channel_id, count(*) as count
from memberships
join messages on messages.channel_id = memberships.channel_id and messages.created_at > memberships.read_until
where messages.sender_id <> memberships.user_id and messages.parent_id is null and messages.deleted_at is null
group by memberships.user_id, memberships.channel_id;

create or replace view reply_counts as
select parent_id as message_id, count(*) as count
from messages
where parent_id is not null and deleted_at is null
group by parent_id;
