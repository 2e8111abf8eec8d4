// `make dev`: Syncline, the app's Postgres and the app, all on loopback, until Ctrl-C.
import {randomBytes} from 'node:crypto';
import {existsSync, mkdirSync, readFileSync, writeFileSync} from 'node:fs';
import {createServer} from 'node:net';
import {join, resolve} from 'node:path';
import {serveApp} from '../server/app.ts';
import {openDatabase} from '../server/database.ts';
import {putCluster, signIn, untilReady, type Account} from './cluster.ts';
import {listColumns, startService, stopServices} from './services.ts';

const dataDir = resolve(process.env.SYNCLINE_DEV_DIR ?? '.syncline');
const chatDir = join(dataDir, 'chat');
let stopping = false;

async function stop(problem?: string): Promise<void> {
  if (stopping) return;
  stopping = true;
  console.error(problem ?? '\nStopping.');
  await stopServices();
  process.exit(problem ? 1 : 0);
}

/** The port that a variable names, once we know that it is free. */
function freePort(variable: string, fallback: number): Promise<number> {
  const port = Number(process.env[variable] || fallback);
  if (!Number.isInteger(port) || port < 1 || port > 65535) throw new Error(`${variable} must be a port, 1 to 65535.`);
  return new Promise((resolve, reject) => {
    const probe = createServer().listen(port, '127.0.0.1', () => probe.close(() => resolve(port)));
    probe.on('error', ({message}) => {
      const advice = `Stop what is using it, or choose another: make dev ${variable}=<port>`;
      reject(new Error(`Port ${port} is not free (${message}). ${advice}`));
    });
  });
}

function demoAccount(): Account {
  const file = join(chatDir, 'account.json');
  if (!existsSync(file)) {
    const account = {email: 'demo@example.com', password: randomBytes(12).toString('hex'), org: 'demo'};
    writeFileSync(file, JSON.stringify(account), {mode: 0o600});
  }
  return JSON.parse(readFileSync(file, 'utf8'));
}

async function start(): Promise<void> {
  const appPort = await freePort('CHAT_PORT', 3000);
  const postgresPort = await freePort('CHAT_POSTGRES_PORT', 5488);
  const apiPort = await freePort('SYNCLINE_PORT', 8080);
  mkdirSync(chatDir, {recursive: true});

  const postgres = ['postgres', '--data-dir', join(chatDir, 'postgres'), '--port', `${postgresPort}`];
  const databaseURL = await startService(postgres, stop);
  const database = await openDatabase(databaseURL);
  if (stopping) return;
  const api = await startService(['dev', '--data-dir', dataDir, '--port', `${apiPort}`], stop);

  const app = `http://127.0.0.1:${appPort}`;
  const account = demoAccount();
  const token = await signIn(api, account);
  const clusters = `${api}/v1/orgs/${account.org}/clusters`;
  const addresses = {upstream_url: databaseURL, query_url: `${app}/query`, mutate_url: `${app}/mutate`};
  const synced = {columns: await listColumns(), views: ['unread_counts', 'reply_counts']};
  const cluster = await putCluster(clusters, 'chat', token, {...addresses, ...synced});
  await serveApp({port: appPort, database, cacheURL: cluster.url});
  await untilReady(`${clusters}/chat`, token);

  console.log(`
Syncline is running.

  Dashboard ${api}/login
  Sign in   ${account.email}, password ${account.password}

Open the chat in two windows:

  Chat      ${app}/?as=fox
            ${app}/?as=owl
  Cluster   ${cluster.url}
  API       ${api}/v1/openapi.json

Write straight to the app's database, and watch both windows:

  psql ${databaseURL} -c "insert into messages (channel_id, sender_id, body) values ('general', 'bot', 'Hello from psql')"

Ctrl-C stops everything. The data stays in ${dataDir}.`);
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => stop());
await start().catch((error: Error) => stop(error.message));
