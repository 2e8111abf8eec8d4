// Nodes whose disks fill up or fail. Mounting a small one takes user namespaces, but no privileges.
import assert from 'node:assert/strict';
import {mkdirSync, rmSync, statSync} from 'node:fs';
import {describe, test} from 'node:test';
import {Engine} from '../harness/engine.ts';
import {
  Client,
  SIDE_BY_SIDE,
  allTasks,
  desire,
  eventually,
  query,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';
import {Process, SYNCLINE} from '../harness/process.ts';

const KEY = {SYNCLINE_CLUSTER_KEY: 'a key for this one test'};
const firstTask = query(zql => zql.tasks.where('id', '1'));
const firstByTitle = query(zql => zql.tasks.orderBy('title', 'asc').limit(5));
const tasksOfAKilobyte = rows =>
  `insert into tasks (id, title) select n, repeat('x', 1000) from generate_series(1, ${rows}) n`;

class OnSmallDisk extends Engine {
  megabytes = 100;
  /** A shell command that runs on the new disk, before the node does. */
  prepare = 'true';

  spawn() {
    mkdirSync(this.dataDir);
    const mount = `mount -t tmpfs -o size=${this.megabytes}m tmpfs "$SYNCLINE_DATA_DIR"`;
    const script = `${mount} && cd "$SYNCLINE_DATA_DIR" && { ${this.prepare}; exec "$@"; }`;
    const args = ['--user', '--map-root-user', '--mount', 'sh', '-c', script, 'sh', SYNCLINE, this.role];
    this.runs.push(new Process(this.t, 'unshare', args, this.env));
    return this.process;
  }

  /** A file on its disk, which only its own process has mounted. */
  file(name) {
    return `/proc/${this.process.pid}/root${this.dataDir}/${name}`;
  }
}

/** A coordinator, a worker and a client that watches one of this many tasks of a kilobyte. */
async function start(t, rows) {
  const sql = tasksOfAKilobyte(rows);
  const {db, app, engine} = await startStack(t, {sql, env: KEY, start: false, Server: Engine});
  const {SYNCLINE_DATA_DIR: _, ...env} = engine.env;
  const coordinator = await new OnSmallDisk(t, env, 'coordinator').start();
  const worker = await new OnSmallDisk(t, {...env, SYNCLINE_COORDINATOR_URL: coordinator.url}, 'worker').start();
  const client = await Client.start(t, app, () => worker.url);
  const view = await client.load(firstTask);
  async function rewriteAll(round) {
    const title = String(round).padEnd(1000, 'x');
    await db.sql(`update tasks set title = '${title}'`);
    await until(`round ${round}`, () => view.rows[0]?.title === title, 120_000);
  }
  return {coordinator, worker, client, rewriteAll};
}

describe('on a small disk', SIDE_BY_SIDE, () => {
  test('a 5 MB table is rewritten 30 times, and no write fails', async t => {
    const {coordinator, worker, client, rewriteAll} = await start(t, 5000);
    for (let round = 0; round < 30; round++) await rewriteAll(round);
    await succeeds(client.mutate('addTask', {id: 'afterwards'}));
    const {replication, load} = await coordinator.status();
    assert.deepEqual([replication.counters.failures, load.disk_total_bytes], [0, 100 << 20]);
    assert.doesNotMatch(coordinator.log + worker.log, /disk is full/);
  });

  test('a transaction that fills the disk gets through without help', async t => {
    const {coordinator, client, rewriteAll} = await start(t, 20_000);
    await rewriteAll(1);
    await succeeds(client.mutate('addTask', {id: 'afterwards'}));
    const {phase, counters} = (await coordinator.status()).replication;
    assert.deepEqual([phase, counters.failures > 0, counters.recopies], ['streaming', true, 0]);
    assert.deepEqual(client.reloads, []);
  });

  test('under a limit that leaves no room for history, live queries still follow each rewrite', async t => {
    const env = {SYNCLINE_REPLICA_MAX_BYTES: String(5 << 20)};
    const {db, connect} = await startStack(t, {sql: tasksOfAKilobyte(2500), env});
    const client = await connect();
    const views = await Promise.all([firstTask, firstByTitle].map(query => client.load(query)));
    for (let round = 0; round < 2; round++) {
      await db.sql(`update tasks set title = rpad((id::int + ${round * 700}) % 2500 || '', 1000, 'x')`);
      for (const view of views) await client.agrees(view);
    }
    await succeeds(client.mutate('addTask', {id: 'afterwards'}));
    assert.deepEqual(client.reloads, []);
  });

  test('an engine starts on a full disk, says so, and syncs once there is room', async t => {
    const {engine, connect} = await startStack(t, {env: KEY, start: false, Server: OnSmallDisk});
    Object.assign(engine, {megabytes: 16, prepare: 'cat /dev/zero > filler'});
    engine.url = await engine.spawn().address();
    await eventually(async () => assert.equal((await engine.status()).replication.problems[0]?.code, 'disk_full'));
    rmSync(engine.file('filler'));
    await succeeds((await connect()).mutate('addTask', {id: 'afterwards'}));
  });

  test('resume records keep to their share', async t => {
    const {engine, connect, connectRaw} = await startStack(t, {start: false, Server: OnSmallDisk});
    await Object.assign(engine, {megabytes: 16}).start();
    let largest = 0;
    for (let n = 0; n < 100; n++) {
      const client = await connectRaw();
      const args = [String(n).padEnd(100_000, 'x')];
      client.send('changeDesiredQueries', {desiredQueriesPatch: [{...desire(allTasks), args}]});
      await client.got(allTasks);
      client.socket.close();
      largest = Math.max(largest, statSync(engine.file('records.db')).size);
    }
    assert.ok(largest > 1 << 20 && largest < 4 << 20, String(largest));
    await succeeds((await connect()).mutate('addTask', {id: 'afterwards'}));
    assert.doesNotMatch(engine.log, /cannot store resume records/);
  });

  test('a node whose disk is gone exits with a status of its own', async t => {
    const {engine} = await startStack(t);
    engine.wipe();
    assert.equal((await engine.process.ended()).code, 74);
    assert.match(engine.log, /cannot use the folder/);
  });
});
