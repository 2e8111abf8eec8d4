import {useQuery} from '@rocicorp/zero/react';
import {useSyncExternalStore} from 'react';
import {queries} from '../shared/queries.ts';
import {ChannelView} from './channel.tsx';
import {Refusals} from './refusals.tsx';
import {Sidebar} from './sidebar.tsx';

function onHashChange(listener: () => void): () => void {
  addEventListener('hashchange', listener);
  return () => removeEventListener('hashchange', listener);
}

export function App() {
  const [channels] = useQuery(queries.channels());
  const asked = useSyncExternalStore(onHashChange, () => location.hash.slice(1));
  const current = channels.find(({id}) => id === asked) ?? channels.find(({id}) => id === 'general');
  return (
    <Refusals>
      <Sidebar channels={channels} currentID={current?.id} />
      {current ? <ChannelView key={current.id} channel={current} /> : <main className="notice">Loading…</main>}
    </Refusals>
  );
}
