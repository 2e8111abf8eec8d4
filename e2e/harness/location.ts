import {renameSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {Engine, SECRET} from './engine.ts';
import type {Pair} from './pair.ts';
import type {Env} from './process.ts';
import {Relay} from './relay.ts';
import {type Scope, temporaryFolder} from './scope.ts';

/** The one-way delay between locations. */
const DELAY_MS = 40;

/** The file that tells a cluster's coordinators which locations may follow them. */
export class LocationList {
  readonly file: string;
  #keys = new Map<string, string>();

  constructor(t: Scope) {
    this.file = join(temporaryFolder(t), 'read-locations');
    this.#write();
  }

  /** Lists a location, and returns its key. */
  add(name: string, key = `${SECRET}-${name}-`.padEnd(32, 'k')) {
    this.#keys.set(name, key);
    this.#write();
    return key;
  }

  remove(name: string) {
    this.#keys.delete(name);
    this.#write();
  }

  #write() {
    writeFileSync(`${this.file}.next`, Array.from(this.#keys, ([name, key]) => `${name}=${key}\n`).join(''));
    renameSync(`${this.file}.next`, this.file);
  }
}

type Home = {locations: LocationList; coordinator: {url?: string} | Pair; common: Env};

/**
 * A read location with one worker, and with an id and a cluster key of its own. Its `relay` reaches the home
 * location's gateway over `wan`, which delays and counts what passes.
 */
export async function startLocation(
  t: Scope,
  {locations, coordinator, common}: Home,
  {name = 'far', env = {}}: {name?: string; env?: Env},
) {
  const key = locations.add(name);
  const ways =
    'nodes' in coordinator
      ? coordinator.nodes.map(it => it.inbound)
      : [await new Relay(() => coordinator.url).start(t)];
  const routes = join(temporaryFolder(t), 'routes.json');
  writeFileSync(routes, JSON.stringify({shop: {coordinators: ways.map(({address}) => address)}}));
  const gateway = await new Engine(t, {SYNCLINE_ROUTES: routes, SYNCLINE_DRAIN_NOTICE_SECONDS: '0'}, 'gateway').start();
  const wan = await new Relay(() => gateway.url).start(t);
  wan.delayMs = DELAY_MS;

  const {SYNCLINE_STANDBY: _, ...shared} = common;
  const own = {...shared, SYNCLINE_CLUSTER_ID: name, SYNCLINE_CLUSTER_KEY: `${SECRET}-cluster-key-of-${name}`};
  const link = {SYNCLINE_HOME_URL: `${wan.url}/shop`, SYNCLINE_LOCATION_NAME: name, SYNCLINE_LOCATION_KEY: key};
  const relay = await new Engine(t, {...own, ...link, ...env}, 'relay').start();

  async function startWorker() {
    const link = await new Relay(() => relay.url).start(t);
    const worker = new Engine(t, {...own, SYNCLINE_COORDINATOR_URL: link.url}, 'worker');
    return Object.assign(await worker.start(), {link});
  }
  return {gateway, wan, relay, worker: await startWorker(), startWorker};
}
