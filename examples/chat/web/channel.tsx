import {useQuery, useZero} from '@rocicorp/zero/react';
import {Fragment, useCallback, useEffect, useState} from 'react';
import {mutators} from '../shared/mutators.ts';
import {PAGE_SIZE, queries} from '../shared/queries.ts';
import {Avatar} from './avatar.tsx';
import {Composer} from './composer.tsx';
import {MessageView, Replies} from './message.tsx';
import {useMutate} from './refusals.tsx';
import {Thread} from './thread.tsx';
import type {Channel} from './types.ts';
import {Typing} from './typing.tsx';

const dayFormat = new Intl.DateTimeFormat(undefined, {dateStyle: 'full'});

export function ChannelView({channel}: {channel: Channel}) {
  const mutate = useMutate();
  const [threadID, setThreadID] = useState<string>();
  const channelID = channel.id;
  const [membership] = channel.memberships;
  return (
    <>
      <main>
        <header className="bar">
          <h1>
            <span className="hash">#</span>
            {channelID}
          </h1>
          <p>{channel.topic}</p>
          <span className="members">
            {channel.members.map(user => (
              <Avatar key={user.id} user={user} />
            ))}
          </span>
          {membership && <button onClick={() => mutate(mutators.leave({channelID}))}>Leave</button>}
        </header>
        {membership ? (
          <>
            <History channelID={channelID} readUntil={membership.readUntil} onOpenThread={setThreadID} />
            <Composer channelID={channelID} parentID={null} label={`Message #${channelID}`} />
            <Typing channelID={channelID} />
          </>
        ) : (
          <div className="notice">
            <p>Only members receive the messages of #{channelID}.</p>
            <button className="primary" onClick={() => mutate(mutators.join({channelID, at: Date.now()}))}>
              Join #{channelID}
            </button>
          </div>
        )}
      </main>
      {membership && threadID && (
        <Thread key={threadID} channelID={channelID} id={threadID} onClose={() => setThreadID(undefined)} />
      )}
    </>
  );
}

type HistoryProps = {channelID: string; readUntil: number; onOpenThread: (id: string) => void};

function History({channelID, readUntil, onOpenThread}: HistoryProps) {
  const zero = useZero();
  const [limit, setLimit] = useState(PAGE_SIZE);
  // The first page stays synced for a while after you leave; a long scrollback need not.
  const [messages, {type}] = useQuery(queries.messages({channelID, limit}), {ttl: limit > PAGE_SIZE ? 'none' : '5m'});

  const newest = messages.find(({senderID}) => senderID !== zero.context.userID)?.createdAt;
  useEffect(() => {
    if (newest && newest > readUntil) zero.mutate(mutators.markRead({channelID, until: newest}));
  }, [zero, channelID, newest, readUntil]);

  const loadMoreWhenSeen = useCallback((element: HTMLElement | null) => {
    if (!element) return;
    const observer = new IntersectionObserver(([entry]) => {
      if (entry?.isIntersecting) setLimit(limit => limit + PAGE_SIZE);
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, []);

  const oldestFirst = messages.toReversed();
  return (
    <div className="history">
      <div role="log">
        {messages.length === limit ? (
          <p key={limit} className="edge" ref={loadMoreWhenSeen}>
            Loading…
          </p>
        ) : (
          <p className="edge">{type === 'complete' ? `This is the start of #${channelID}.` : 'Loading…'}</p>
        )}
        {oldestFirst.map((message, index) => {
          const day = dayFormat.format(message.createdAt);
          const previous = oldestFirst[index - 1];
          const openThread = () => onOpenThread(message.id);
          return (
            <Fragment key={message.id}>
              {(!previous || dayFormat.format(previous.createdAt) !== day) && <h2 className="day">{day}</h2>}
              <MessageView message={message} onReply={openThread}>
                <Replies message={message} onOpen={openThread} />
              </MessageView>
            </Fragment>
          );
        })}
      </div>
    </div>
  );
}
