import {useQuery} from '@rocicorp/zero/react';
import {useEffect, useState} from 'react';
import {queries} from '../shared/queries.ts';

const SHOWN_MS = 5000;

export function Typing({channelID}: {channelID: string}) {
  const [rows] = useQuery(queries.typing({channelID}));
  // A query's result does not change with time alone, so the page lets old rows lapse.
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);

  const names = rows.flatMap(({at, user}) => (user && now - at < SHOWN_MS ? [user.name] : []));
  return (
    <p className="typing" aria-live="polite">
      {names.length > 0 && `${new Intl.ListFormat('en').format(names)} ${names.length > 1 ? 'are' : 'is'} typing…`}
    </p>
  );
}
