// The browser runs these on its local rows. The server turns each name into the query that Syncline
// keeps in sync, so the membership checks here decide who may read what.
import {defineQueries, defineQuery} from '@rocicorp/zero';
import {z} from 'zod';
import {zql} from './schema.ts';

export const PAGE_SIZE = 50;
export const REPLIES_SHOWN = 3;

const visibleMessages = (userID: string, channelID: string) =>
  zql.message
    .where('channelID', channelID)
    .where('deletedAt', 'IS', null)
    .whereExists('memberships', membership => membership.where('userID', userID));

export const queries = defineQueries({
  users: defineQuery(() => zql.user.orderBy('name', 'asc')),

  channels: defineQuery(({ctx}) =>
    zql.channel
      .related('members')
      .related('memberships', membership => membership.where('userID', ctx.userID))
      .orderBy('id', 'asc'),
  ),

  /** The newest messages first. Scrolling back raises the limit. */
  messages: defineQuery(z.object({channelID: z.string(), limit: z.int().positive()}), ({ctx, args}) =>
    visibleMessages(ctx.userID, args.channelID)
      .where('parentID', 'IS', null)
      .related('sender')
      .related('reactions')
      .related('replyCount')
      .related('replies', replies =>
        replies.where('deletedAt', 'IS', null).related('sender').orderBy('createdAt', 'desc').limit(REPLIES_SHOWN),
      )
      .orderBy('createdAt', 'desc')
      .limit(args.limit),
  ),

  thread: defineQuery(z.object({channelID: z.string(), id: z.string()}), ({ctx, args}) =>
    visibleMessages(ctx.userID, args.channelID)
      .where('id', args.id)
      .related('sender')
      .related('reactions')
      .related('replies', replies =>
        replies.where('deletedAt', 'IS', null).related('sender').related('reactions').orderBy('createdAt', 'asc'),
      )
      .one(),
  ),

  /** One row for each channel that has unread messages. */
  unread: defineQuery(({ctx}) => zql.unreadCount.where('userID', ctx.userID)),

  typing: defineQuery(z.object({channelID: z.string()}), ({ctx, args}) =>
    zql.typing
      .where('channelID', args.channelID)
      .where('userID', '!=', ctx.userID)
      .whereExists('memberships', membership => membership.where('userID', ctx.userID))
      .related('user'),
  ),
});
