import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {Engine} from './engine.ts';
import type {Env} from './process.ts';
import {Relay} from './relay.ts';
import {type Scope, temporaryFolder} from './scope.ts';

/** Starts `count` gateways that lead to these workers, each through its own `Relay`. `more` adds to their variables. */
export async function startGateways(t: Scope, workers: Engine[], count = 1, more: Env = {}) {
  const relays = await Promise.all(workers.map(worker => new Relay(() => worker.url).start(t)));
  const routes = join(temporaryFolder(t), 'routes.json');
  const listed = relays.map(({address}, n) => ({name: `worker-${n}`, address}));
  writeFileSync(routes, JSON.stringify({shop: {workers: listed}}));
  const env = {SYNCLINE_ROUTES: routes, SYNCLINE_DRAIN_NOTICE_SECONDS: '0', ...more};
  const start = async () => Object.assign(await new Engine(t, env, 'gateway').start(), {base: '/shop', relays});
  return Promise.all(Array.from({length: count}, start));
}
