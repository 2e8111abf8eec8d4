import type {QueryRowType} from '@rocicorp/zero';
import type {queries} from '../shared/queries.ts';

export type User = QueryRowType<typeof queries.users>;
export type Channel = QueryRowType<typeof queries.channels>;
export type Message = QueryRowType<typeof queries.messages>;
