// What most tests need. Chromium (browser.ts) and `syncline dev` (service.ts) are imported by name.
export {allComments, allLabels, allTasks, myTasks, query} from '../fixture/definitions.ts';
export {Client, ids, neverFlickered, outcomeOf, shows, succeeds} from './client.ts';
export {ADMIN_PASSWORD, SECRET} from './engine.ts';
export {clears, isReset, replay, rowChanges} from './frames.ts';
export {RAW_SCHEMA, RawClient, desire} from './raw-client.ts';
export {SIDE_BY_SIDE, startStack} from './stack.ts';
export {eventually, until} from './wait.ts';
