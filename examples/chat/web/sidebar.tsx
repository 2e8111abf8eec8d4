import {useConnectionState, useQuery, useZero} from '@rocicorp/zero/react';
import {DEMO_ACCOUNTS} from '../shared/accounts.ts';
import {queries} from '../shared/queries.ts';
import {Avatar} from './avatar.tsx';
import type {Channel} from './types.ts';

export function Sidebar({channels, currentID}: {channels: Channel[]; currentID: string | undefined}) {
  const [unread] = useQuery(queries.unread());
  const counts = new Map(unread.map(({channelID, count}) => [channelID, count]));
  const links = (joined: boolean) =>
    channels
      .filter(({memberships}) => memberships.length > 0 === joined)
      .map(({id}) => (
        <a key={id} href={`#${id}`} aria-current={id === currentID ? 'page' : undefined}>
          <span className="hash">#</span>
          {id}
          {counts.has(id) && id !== currentID && <span className="badge">{counts.get(id)}</span>}
        </a>
      ));
  const others = links(false);
  return (
    <aside className="sidebar">
      <header>
        <svg className="logo" viewBox="0 0 28 28" aria-hidden="true">
          <path d="M6 9c5 0 4 5 8 5s3-5 8-5M6 15c5 0 4 5 8 5s3-5 8-5" />
        </svg>
        <b>Syncline Chat</b>
        <Connection />
      </header>
      <nav>
        <h2>Channels</h2>
        {links(true)}
        {others.length > 0 && <h2>Not joined</h2>}
        {others}
      </nav>
      <Accounts currentID={currentID} />
    </aside>
  );
}

function Connection() {
  const {name} = useConnectionState();
  const label =
    name === 'connected' ? 'Live' : name === 'connecting' || name === 'initializing' ? 'Connecting' : 'Offline';
  return <output className={`connection ${label.toLowerCase()}`}>{label}</output>;
}

function Accounts({currentID}: {currentID: string | undefined}) {
  const {userID} = useZero().context;
  const [users] = useQuery(queries.users());
  return (
    <footer>
      <h2>Demo accounts</h2>
      <div>
        {users
          .filter(({id}) => DEMO_ACCOUNTS.includes(id))
          .map(user => (
            <a
              key={user.id}
              href={`?as=${user.id}#${currentID}`}
              aria-label={user.name}
              aria-current={user.id === userID}
            >
              <Avatar user={user} />
            </a>
          ))}
      </div>
      <p>
        You are <b>{users.find(({id}) => id === userID)?.name}</b>
      </p>
    </footer>
  );
}
