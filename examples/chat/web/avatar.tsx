import type {CSSProperties} from 'react';
import type {User} from './types.ts';

export function Avatar({user}: {user: User | undefined}) {
  return (
    <span className="avatar" title={user?.name} style={{'--hue': user?.hue} as CSSProperties}>
      {user?.avatar}
    </span>
  );
}
