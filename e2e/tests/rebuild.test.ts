// An upgrade and a rollback between releases whose nodes cannot follow each other, under a client that keeps writing.
// The earlier release is E2E_RELEASED_BIN, or else this build with another link protocol. E2E_CLIENTS write at once.
import assert from 'node:assert/strict';
import {execFileSync} from 'node:child_process';
import {mkdirSync, readFileSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {test} from 'node:test';
import {App} from '../harness/app.ts';
import {Client, allTasks, eventually, succeeds} from '../harness/index.ts';
import {Database, sharedPostgres} from '../harness/postgres.ts';
import {SYNCLINE} from '../harness/process.ts';
import {withAnotherLinkProtocol} from '../harness/programs.ts';
import {temporaryFolder} from '../harness/scope.ts';
import {startService} from '../harness/service.ts';
import {DEADLINE_MS} from '../harness/wait.ts';

const RELEASED = process.env.E2E_RELEASED_BIN;
/** The version on which `syncline dev` starts a cluster. */
const EARLIER = /\d\S+/.exec(execFileSync(SYNCLINE, ['--version'], {encoding: 'utf8'}))[0];
const LATER = '99.0.0';
const CLIENTS = Number(process.env.E2E_CLIENTS ?? 1);

/** The control plane's own database, in the folder of a running `syncline dev`. */
function controlPlaneDatabase(t, folder) {
  const read = name => readFileSync(join(folder, 'postgres', name), 'utf8');
  const port = read('postmaster.pid').split('\n')[3];
  return new Database(t, `postgres://postgres:${read('superuser.password')}@127.0.0.1:${port}/postgres`);
}

test('a cluster changes its link protocol', {skip: !RELEASED && process.platform !== 'linux'}, async t => {
  const folder = temporaryFolder(t);
  const programs = join(folder, 'clusters/releases.d');
  mkdirSync(programs, {recursive: true});
  const earlier = RELEASED ? readFileSync(RELEASED) : withAnotherLinkProtocol(SYNCLINE);
  writeFileSync(join(programs, EARLIER), earlier, {mode: 0o755});

  const [service, postgres] = await Promise.all([startService(t, folder), sharedPostgres()]);
  const db = await postgres.createDatabase(t);
  const app = await new App(db).start(t);
  const org = await service.signUp('acme');
  await controlPlaneDatabase(t, folder).sql('update users set staff = true');
  const {url} = await org.createCluster('main', {db, app}, {workers: {min: 2}});
  const startWriter = async (_, number) => {
    const client = await Client.start(t, app, () => url);
    return {client, tasks: await client.load(allTasks), prefix: `task-${number}-`, written: []};
  };
  const writers = await Promise.all(Array.from({length: CLIENTS}, startWriter));
  const activeSlots = () => db.column('select slot_name from pg_replication_slots where active');

  async function asStaff(path, body) {
    const reply = await service.call('POST', `/v1/staff/${path}`, org.token, body);
    assert.ok(reply.status < 300, JSON.stringify(reply.body));
    return reply.body;
  }

  /** Each write waits for its outcome, which comes back through a coordinator and a worker. */
  async function writeUntilItRuns(t, version) {
    const [[slot], start, waits] = [await activeSlots(), performance.now(), []];
    const write = async ({client, prefix, written}) => {
      const sent = performance.now();
      written.push(prefix + written.length);
      await succeeds(client.mutate('addTask', {id: written.at(-1)}));
      waits.push(performance.now() - sent);
    };
    const writeAll = () => Promise.all(writers.map(write));
    await eventually(async () => {
      await writeAll().catch(error => Promise.reject(Object.assign(error, {final: true})));
      const {status} = (await org.request('GET', 'clusters/main')).body;
      assert.deepEqual([status.phase, status.release?.version], ['ready', version], JSON.stringify(status));
    }, 3 * DEADLINE_MS);
    await writeAll();
    const [took, longest] = [performance.now() - start, Math.max(...waits)].map(ms => (ms / 1000).toFixed(1));
    t.diagnostic(`${waits.length} writes in ${took} s, of which the slowest came back in ${longest} s`);
    const runs = await db.runs();
    for (const {client, tasks, prefix, written} of writers) {
      await client.agrees(tasks);
      assert.deepEqual(
        runs.filter(id => id.startsWith(prefix)),
        written,
      );
      assert.deepEqual(client.reloads, []);
    }
    assert.ok(
      (await activeSlots()).some(name => name !== slot),
      'a second coordinator took a slot of its own',
    );
  }

  const rollout = await asStaff('releases', {version: LATER, digest: `sha256:${'0'.repeat(64)}`, channel: 'stable'});
  await t.test('in an upgrade', t => writeUntilItRuns(t, LATER));
  await asStaff(`rollouts/${rollout.id}/abort`, undefined);
  await t.test('and in a rollback', t => writeUntilItRuns(t, EARLIER));
});
