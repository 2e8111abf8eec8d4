import {App} from './app.ts';
import {type ClientOptions, Client} from './client.ts';
import {Engine} from './engine.ts';
import {startGateways} from './gateway.ts';
import {type Postgres, sharedPostgres} from './postgres.ts';
import type {Env} from './process.ts';
import {type RawOptions, RawClient} from './raw-client.ts';
import type {Release} from './releases.ts';
import type {Scope} from './scope.ts';
import {ZeroCache} from './zero-cache.ts';

/** With E2E_SERVER=zero-cache the tests run against it, to tell a fault in a test from a fault in Syncline. */
const DefaultServer = process.env.E2E_SERVER === 'zero-cache' ? ZeroCache : Engine;

/** For `describe`: tests spend most of their time waiting, so several run at once. */
export const SIDE_BY_SIDE = {concurrency: DefaultServer === Engine ? 3 : 1};

type StackOptions = {
  /** Runs before the engine starts. */
  sql?: string;
  /** Adds to the engine's variables. */
  env?: Env | ((app: App) => Env);
  /** The Zero release of the app and its clients. */
  release?: Release;
  /** A server of the test's own, for one that stops it. */
  postgres?: Postgres;
  /** `false` leaves starting the engine to the test. */
  start?: boolean;
  Server?: typeof Engine;
  /** The variables of a gateway that clients are to go through. With E2E_GATEWAY set, there always is one. */
  gateway?: Env;
};

/** A database, an app and an engine, all removed when the test ends. */
export async function startStack(
  t: Scope,
  {sql, env = {}, release, postgres, start = true, Server = DefaultServer, gateway: gatewayEnv}: StackOptions = {},
) {
  const db = await (postgres ?? (await sharedPostgres())).createDatabase(t, sql);
  const app = await new App(db, release).start(t);
  const engine = new Server(t, {
    ZERO_UPSTREAM_DB: db.url,
    ZERO_QUERY_URL: `${app.url}/query`,
    ZERO_MUTATE_URL: `${app.url}/mutate`,
    // Slot names are shared by the databases of a server.
    SYNCLINE_CLUSTER_ID: db.name,
    // Opens reads over HTTP. Sockets get the same with and without it.
    SYNCLINE_COLUMNS: 'all',
    ...(typeof env === 'function' ? env(app) : env),
  });
  if (start) await engine.start();
  const [gateway] = gatewayEnv || process.env.E2E_GATEWAY ? await startGateways(t, [engine], 1, gatewayEnv) : [];
  const url = () => (gateway ? engine.url && gateway.url && gateway.url + gateway.base : engine.url);
  return {
    db,
    app,
    engine,
    gateway,
    /** A stock client, of `ada` unless `userID` says otherwise. */
    connect: (options?: ClientOptions) => Client.start(t, app, url, options),
    connectRaw: ({userID = 'ada', ...options}: RawOptions = {}) =>
      RawClient.connect(t, url()!, {userID, auth: app.signIn(userID), ...options}),
  };
}
