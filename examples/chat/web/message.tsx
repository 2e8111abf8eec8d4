import {useZero} from '@rocicorp/zero/react';
import type {ReactNode} from 'react';
import {EMOJI, mutators} from '../shared/mutators.ts';
import {Avatar} from './avatar.tsx';
import {useMutate} from './refusals.tsx';
import type {Message} from './types.ts';

const timeFormat = new Intl.DateTimeFormat(undefined, {timeStyle: 'short'});

type Props = {message: Omit<Message, 'replies' | 'replyCount'>; onReply?: () => void; children?: ReactNode};

export function MessageView({message, onReply, children}: Props) {
  const {userID} = useZero().context;
  const mutate = useMutate();
  const reactions = EMOJI.map(emoji => {
    const given = message.reactions.filter(reaction => reaction.emoji === emoji);
    const mine = given.some(reaction => reaction.userID === userID);
    const toggle = () => mutate(mutators.react({messageID: message.id, emoji, on: !mine}));
    return {emoji, count: given.length, mine, toggle};
  });
  return (
    <article className="message">
      <Avatar user={message.sender} />
      <div>
        <b>{message.sender?.name}</b> <time>{timeFormat.format(message.createdAt)}</time>
        <p>{message.body}</p>
        <div className="reactions">
          {reactions
            .filter(({count}) => count > 0)
            .map(({emoji, count, mine, toggle}) => (
              <button key={emoji} aria-pressed={mine} onClick={toggle}>
                {emoji} {count}
              </button>
            ))}
        </div>
        {children}
      </div>
      <div className="actions">
        {reactions.map(({emoji, toggle}) => (
          <button key={emoji} aria-label={`React with ${emoji}`} onClick={toggle}>
            {emoji}
          </button>
        ))}
        {onReply && <button onClick={onReply}>Reply</button>}
        {message.senderID === userID && (
          <button className="danger" onClick={() => mutate(mutators.remove({id: message.id, at: Date.now()}))}>
            Delete
          </button>
        )}
      </div>
    </article>
  );
}

export const countReplies = (count: number): string => (count === 1 ? '1 reply' : `${count} replies`);

export function Replies({message, onOpen}: {message: Message; onOpen: () => void}) {
  const {replies: newestFirst, replyCount} = message;
  if (newestFirst.length === 0) return null;
  // A reply that the server has yet to confirm is shown, but is not in the view's count.
  const count = Math.max(replyCount?.count ?? 0, newestFirst.length);
  return (
    <div className="replies">
      {newestFirst.toReversed().map(reply => (
        <div key={reply.id} className="reply">
          <Avatar user={reply.sender} />
          <b>{reply.sender?.name}</b>
          <span>{reply.body}</span>
        </div>
      ))}
      <button onClick={onOpen}>{countReplies(count)}</button>
    </div>
  );
}
