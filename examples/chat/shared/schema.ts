import {boolean, createBuilder, createSchema, number, relationships, string, table} from '@rocicorp/zero';

const user = table('user')
  .from('users')
  .columns({id: string(), name: string(), avatar: string(), hue: number()})
  .primaryKey('id');

const channel = table('channel')
  .from('channels')
  .columns({id: string(), topic: string(), readOnly: boolean().from('read_only')})
  .primaryKey('id');

const membership = table('membership')
  .from('memberships')
  .columns({
    channelID: string().from('channel_id'),
    userID: string().from('user_id'),
    readUntil: number().from('read_until'),
  })
  .primaryKey('channelID', 'userID');

const message = table('message')
  .from('messages')
  .columns({
    id: string(),
    channelID: string().from('channel_id'),
    senderID: string().from('sender_id'),
    parentID: string().from('parent_id').optional(),
    body: string(),
    createdAt: number().from('created_at'),
    deletedAt: number().from('deleted_at').optional(),
  })
  .primaryKey('id');

const reaction = table('reaction')
  .from('reactions')
  .columns({messageID: string().from('message_id'), userID: string().from('user_id'), emoji: string()})
  .primaryKey('messageID', 'userID', 'emoji');

const typing = table('typing')
  .columns({channelID: string().from('channel_id'), userID: string().from('user_id'), at: number()})
  .primaryKey('channelID', 'userID');

// These two are views, in server/views.sql.
const unreadCount = table('unreadCount')
  .from('unread_counts')
  .columns({userID: string().from('user_id'), channelID: string().from('channel_id'), count: number()})
  .primaryKey('userID', 'channelID');

const replyCount = table('replyCount')
  .from('reply_counts')
  .columns({messageID: string().from('message_id'), count: number()})
  .primaryKey('messageID');

export const schema = createSchema({
  tables: [user, channel, membership, message, reaction, typing, unreadCount, replyCount],
  relationships: [
    relationships(channel, ({many}) => ({
      memberships: many({sourceField: ['id'], destField: ['channelID'], destSchema: membership}),
      members: many(
        {sourceField: ['id'], destField: ['channelID'], destSchema: membership},
        {sourceField: ['userID'], destField: ['id'], destSchema: user},
      ),
    })),
    relationships(message, ({one, many}) => ({
      sender: one({sourceField: ['senderID'], destField: ['id'], destSchema: user}),
      reactions: many({sourceField: ['id'], destField: ['messageID'], destSchema: reaction}),
      replies: many({sourceField: ['id'], destField: ['parentID'], destSchema: message}),
      replyCount: one({sourceField: ['id'], destField: ['messageID'], destSchema: replyCount}),
      memberships: many({sourceField: ['channelID'], destField: ['channelID'], destSchema: membership}),
    })),
    relationships(typing, ({one, many}) => ({
      user: one({sourceField: ['userID'], destField: ['id'], destSchema: user}),
      memberships: many({sourceField: ['channelID'], destField: ['channelID'], destSchema: membership}),
    })),
  ],
});

export const zql = createBuilder(schema);

/** Who is asking. The server takes it from the token, never from the client's arguments. */
export type Context = {userID: string};

declare module '@rocicorp/zero' {
  interface DefaultTypes {
    schema: typeof schema;
    context: Context;
  }
}
