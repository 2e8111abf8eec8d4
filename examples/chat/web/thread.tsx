import {useQuery} from '@rocicorp/zero/react';
import {queries} from '../shared/queries.ts';
import {Composer} from './composer.tsx';
import {MessageView, countReplies} from './message.tsx';

export function Thread({channelID, id, onClose}: {channelID: string; id: string; onClose: () => void}) {
  const [message] = useQuery(queries.thread({channelID, id}));
  if (!message) return null;
  return (
    <section className="thread" aria-label="Thread">
      <header className="bar">
        <h1>Thread</h1>
        <p>#{channelID}</p>
        <button onClick={onClose}>Close</button>
      </header>
      <div className="history">
        <div>
          <MessageView message={message} />
          <h2 className="day">{countReplies(message.replies.length)}</h2>
          {message.replies.map(reply => (
            <MessageView key={reply.id} message={reply} />
          ))}
        </div>
      </div>
      <Composer channelID={channelID} parentID={id} label="Reply in thread" />
    </section>
  );
}
