import {type ClientOptions, Client} from './client.ts';
import {Engine, SECRET} from './engine.ts';
import {LocationList, startLocation} from './location.ts';
import {Pair} from './pair.ts';
import type {Env} from './process.ts';
import {Relay} from './relay.ts';
import type {Scope} from './scope.ts';
import {startStack} from './stack.ts';

export {startGateways} from './gateway.ts';

/** A worker, or a gateway with the path of the cluster. */
type Server = {url?: string; base?: string};

type Options = {sql?: string; env?: Env; workers?: number};

/**
 * A database, an app, a coordinator and its workers. Each worker reaches the coordinator through its own `link`, a
 * `Relay`. `env` adds to the variables of every node.
 */
export function startCluster(t: Scope, options: Options = {}) {
  return startAround(t, options, newCoordinator => newCoordinator().start());
}

/** The same with a standby, so that its `coordinator` is a `Pair`. */
export function startPairedCluster(t: Scope, options: Options = {}) {
  const env = {SYNCLINE_STANDBY: 'true', ...options.env};
  return startAround(t, {...options, env}, newCoordinator => Pair.start(t, [newCoordinator(), newCoordinator()]));
}

async function startAround<Coordinator extends Server>(
  t: Scope,
  {sql, env = {}, workers: count = 2}: Options,
  start: (newCoordinator: () => Engine) => Promise<Coordinator>,
) {
  const key = {SYNCLINE_CLUSTER_KEY: `${SECRET}-cluster-key`};
  const {db, app, engine} = await startStack(t, {sql, env: {...key, ...env}, start: false, Server: Engine});
  const {SYNCLINE_DATA_DIR: _, ZERO_UPSTREAM_DB, ...common} = engine.env;
  const locations = new LocationList(t);
  const own = {ZERO_UPSTREAM_DB, SYNCLINE_READ_LOCATIONS_FILE: locations.file};
  const newCoordinator = () => new Engine(t, {...common, ...own}, 'coordinator');
  const coordinator = await start(newCoordinator);

  async function startWorker() {
    const link = await new Relay(() => coordinator.url).start(t);
    const worker = new Engine(t, {...common, SYNCLINE_COORDINATOR_URL: link.url}, 'worker');
    return Object.assign(await worker.start(), {link});
  }
  const workers = await Promise.all(Array.from({length: count}, startWorker));

  /** A stock client of `server`, a worker or a gateway. `moveTo` has its next connection go to another. */
  async function connect(server: Server, options?: ClientOptions) {
    const client = await Client.start(t, app, () => server.url && server.url + (server.base ?? ''), options);
    return Object.assign(client, {moveTo: (next: Server) => (server = next)});
  }

  /** Starts a read location. `env` adds to the variables of its relay. */
  const addLocation = (options: {name?: string; env?: Env} = {}) =>
    startLocation(t, {locations, coordinator, common}, options);

  return {db, app, coordinator, workers, locations, newCoordinator, addLocation, connect};
}
