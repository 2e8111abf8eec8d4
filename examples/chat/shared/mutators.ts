// Each mutator runs twice: at once in the browser, then on the server in a Postgres transaction.
// The server's outcome replaces the browser's, so a mutator that throws there is rolled back here.
import {ApplicationError, defineMutator, defineMutators, type Transaction} from '@rocicorp/zero';
import {z} from 'zod';
import {zql} from './schema.ts';

export const EMOJI = ['👍', '🎉', '👀', '❤️'] as const;
export const MAX_BODY_LENGTH = 4000;

const inChannel = z.object({channelID: z.string()});

/** The browser's guess at the time, until the server's clock settles it. */
const timeOf = (tx: Transaction, guess: number): number => (tx.location === 'server' ? Date.now() : guess);

async function requireMembership(tx: Transaction, userID: string, channelID: string) {
  const membership = await tx.run(zql.membership.where('channelID', channelID).where('userID', userID).one());
  if (!membership) throw new ApplicationError(`Join #${channelID} first.`);
  return membership;
}

async function requireMessage(tx: Transaction, id: string) {
  const message = await tx.run(zql.message.where('id', id).where('deletedAt', 'IS', null).one());
  if (!message) throw new ApplicationError('That message has been deleted.');
  return message;
}

export const mutators = defineMutators({
  send: defineMutator(
    inChannel.extend({
      id: z.string(),
      parentID: z.string().nullable(),
      body: z.string().trim().min(1).max(MAX_BODY_LENGTH),
      at: z.number(),
    }),
    async ({tx, ctx: {userID}, args: {at, ...message}}) => {
      const {channelID, parentID} = message;
      await requireMembership(tx, userID, channelID);
      if (parentID !== null && (await requireMessage(tx, parentID)).channelID !== channelID) {
        throw new ApplicationError('A reply belongs in the channel of its message.');
      }
      // Left to the server on purpose, so that the message appears and is then taken back.
      if (tx.location === 'server' && (await tx.run(zql.channel.where('id', channelID).one()))?.readOnly) {
        throw new ApplicationError(`#${channelID} is read-only.`);
      }
      await tx.mutate.message.insert({...message, senderID: userID, createdAt: timeOf(tx, at)});
      await tx.mutate.typing.delete({channelID, userID});
    },
  ),

  remove: defineMutator(z.object({id: z.string(), at: z.number()}), async ({tx, ctx, args: {id, at}}) => {
    const message = await requireMessage(tx, id);
    if (message.senderID !== ctx.userID) throw new ApplicationError('You can delete only your own messages.');
    await tx.mutate.message.update({id, deletedAt: timeOf(tx, at)});
  }),

  react: defineMutator(
    z.object({messageID: z.string(), emoji: z.enum(EMOJI), on: z.boolean()}),
    async ({tx, ctx: {userID}, args: {messageID, emoji, on}}) => {
      await requireMembership(tx, userID, (await requireMessage(tx, messageID)).channelID);
      const reaction = {messageID, userID, emoji};
      await (on ? tx.mutate.reaction.upsert(reaction) : tx.mutate.reaction.delete(reaction));
    },
  ),

  markRead: defineMutator(inChannel.extend({until: z.number()}), async ({tx, ctx: {userID}, args}) => {
    const membership = await requireMembership(tx, userID, args.channelID);
    await tx.mutate.membership.update({...membership, readUntil: Math.max(membership.readUntil, args.until)});
  }),

  type: defineMutator(inChannel.extend({at: z.number()}), async ({tx, ctx: {userID}, args: {channelID, at}}) => {
    await requireMembership(tx, userID, channelID);
    await tx.mutate.typing.upsert({channelID, userID, at: timeOf(tx, at)});
  }),

  join: defineMutator(inChannel.extend({at: z.number()}), async ({tx, ctx: {userID}, args: {channelID, at}}) => {
    await tx.mutate.membership.upsert({channelID, userID, readUntil: timeOf(tx, at)});
  }),

  leave: defineMutator(inChannel, async ({tx, ctx: {userID}, args: {channelID}}) => {
    await tx.mutate.membership.delete({channelID, userID});
  }),
});
