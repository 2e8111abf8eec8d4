import {useZero} from '@rocicorp/zero/react';
import {useRef, useState, type SyntheticEvent} from 'react';
import {MAX_BODY_LENGTH, mutators} from '../shared/mutators.ts';
import {useMutate} from './refusals.tsx';

const TYPING_EVERY_MS = 2000;

export function Composer({channelID, parentID, label}: {channelID: string; parentID: string | null; label: string}) {
  const zero = useZero();
  const mutate = useMutate();
  const [draft, setDraft] = useState('');
  const typedAt = useRef(0);

  function edit(text: string) {
    setDraft(text);
    const at = Date.now();
    if (at - typedAt.current < TYPING_EVERY_MS) return;
    typedAt.current = at;
    zero.mutate(mutators.type({channelID, at}));
  }

  async function send(event: SyntheticEvent) {
    event.preventDefault();
    const body = draft.trim();
    if (!body) return;
    setDraft('');
    typedAt.current = 0;
    const sent = await mutate(mutators.send({id: crypto.randomUUID(), channelID, parentID, body, at: Date.now()}));
    if (!sent) setDraft(current => current || body);
  }

  return (
    <form className="composer" onSubmit={send}>
      <textarea
        rows={1}
        aria-label={label}
        placeholder={label}
        maxLength={MAX_BODY_LENGTH}
        value={draft}
        onChange={event => edit(event.target.value)}
        onKeyDown={event => {
          if (event.key === 'Enter' && !event.shiftKey && !event.nativeEvent.isComposing) void send(event);
        }}
      />
      <button className="primary" disabled={!draft.trim()}>
        Send
      </button>
    </form>
  );
}
