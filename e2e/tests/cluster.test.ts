import assert from 'node:assert/strict';
import {cpSync} from 'node:fs';
import {describe, test} from 'node:test';
import {startCluster, startGateways} from '../harness/cluster.ts';
import {
  RawClient,
  allTasks,
  eventually,
  ids,
  isReset,
  neverFlickered,
  replay,
  rowChanges,
  shows,
  succeeds,
  until,
} from '../harness/index.ts';
import {recordIsStored} from '../harness/records.ts';

const sql = `insert into tasks (id) values ('a'), ('b'), ('c')`;

const serving = async worker => (await worker.status()).serving;

/** Returns a client that has loaded all tasks and has added the task `mine`. */
async function settledClient(cluster, server) {
  const client = await cluster.connect(server);
  const tasks = await client.load(allTasks);
  await succeeds(client.mutate('addTask', {id: 'mine'}));
  return {client, tasks};
}

async function isToldToReturnAtOnce(connection) {
  const {kind, maxBackoffMs} = await connection.first('error');
  assert.equal(kind, 'Rehome');
  assert.ok(maxBackoffMs < 1000, `It may wait for ${maxBackoffMs} ms`);
}

// The first two mostly wait, so they start first.
describe('a cluster', {concurrency: 4}, () => {
  test('a client whose version has left the history is sent everything once, and keeps its mutation', async t => {
    const cluster = await startCluster(t, {sql, env: {SYNCLINE_HISTORY_HOURS: '0.0001'}});
    const {db, app} = cluster;
    const [isolated, current] = cluster.workers;
    const {client, tasks} = await settledClient(cluster, isolated);
    isolated.link.redirect(() => undefined);
    await db.sql(`delete from tasks where id = 'a'`);

    // A version is kept for a minute at least. The client's is gone once this later one is.
    const user = {userID: 'bob', auth: app.signIn('bob'), queries: [allTasks]};
    const scout = await RawClient.connect(t, current.url, user);
    await eventually(() => assert.deepEqual(replay(scout.pokes).held, ['tasks/b', 'tasks/c', 'tasks/mine']));
    await scout.close();
    await db.sql(`delete from tasks where id = 'b'`);
    const scoutIsReset = async () => {
      const returned = await RawClient.connect(t, current.url, {...user, ...scout.resumption});
      return isReset(await returned.poke());
    };
    await until('the history to be trimmed', scoutIsReset, 150_000);

    client.proxy.offline();
    const pending = client.mutate('addTask', {id: 'pending'});
    client.moveTo(current);
    await client.proxy.online();
    await succeeds(pending);
    await client.agrees(tasks);
    assert.equal(client.proxy.pokes.filter(isReset).length, 1);
    for (const id of ['c', 'pending']) neverFlickered(tasks, id);
    assert.deepEqual([await db.runs(), client.reloads], [['mine', 'pending'], []]);
  });

  test('a worker that meets a second coordinator never mixes their histories, and recovers once it is gone', async t => {
    const cluster = await startCluster(t, {sql, workers: 1});
    const {db, coordinator: first, workers} = cluster;
    const {client, tasks} = await settledClient(cluster, workers[0]);
    const second = await cluster.newCoordinator().start();
    workers[0].link.redirect(() => second.url);
    await eventually(() => assert.match(workers[0].log, /(switching to the snapshot[^]*){2}/));
    await succeeds(client.mutate('addTask', {id: 'second'}));

    workers[0].link.redirect(() => first.url);
    await second.stop('SIGKILL');
    const mutation = client.mutate('addTask', {id: 'third'});
    await eventually(async () =>
      assert.match(String((await serving(workers[0])).stale_reason), /only one coordinator/),
    );
    // The worker gives the coordinator that it knew half a minute to return.
    await until('the first coordinator to copy afresh', () => mutation.outcome, 120_000);

    await succeeds(mutation);
    await client.agrees(tasks);
    assert.deepEqual(ids(tasks.rows), ['a', 'b', 'c', 'mine', 'second', 'third']);
    for (const id of ['mine', 'second', 'third']) neverFlickered(tasks, id);
    assert.deepEqual([await db.runs(), client.reloads], [['mine', 'second', 'third'], []]);
    assert.equal((await db.slots()).length, 1);
  });

  test('a client that moves to a worker that has never seen it receives only the difference', async t => {
    const cluster = await startCluster(t, {sql});
    const [first, second] = cluster.workers;
    const {client, tasks} = await settledClient(cluster, first);

    client.proxy.offline();
    await recordIsStored(cluster.coordinator, client.proxy);
    await first.stop('SIGKILL');
    await cluster.db.sql(`delete from tasks where id = 'a'; update tasks set title = 'new' where id = 'b'`);
    client.moveTo(second);
    const connection = await client.proxy.online();
    await client.agrees(tasks);
    assert.deepEqual(rowChanges(connection.pokes), ['del tasks/a', 'put tasks/b']);
  });

  test('a worker that is behind a client sends it nothing until it has caught up', async t => {
    const cluster = await startCluster(t, {sql});
    const [ahead, behind] = cluster.workers;
    const {client, tasks} = await settledClient(cluster, ahead);
    // Having served the client, it needs nothing from the coordinator to take it back.
    for (const worker of [behind, ahead]) {
      client.proxy.offline();
      client.moveTo(worker);
      await client.proxy.online();
    }
    const {target} = behind.link;
    behind.link.redirect(() => undefined);
    await succeeds(client.mutate('addTask', {id: 'later'}));

    client.proxy.offline();
    client.moveTo(behind);
    const known = client.proxy.connections.length;
    const refused = await client.proxy.online();
    assert.deepEqual([refused.pokes, (await refused.first('error')).kind], [[], 'Rehome']);

    behind.link.redirect(target);
    await cluster.db.sql(`insert into tasks (id) values ('last')`);
    await client.agrees(tasks);
    assert.deepEqual(rowChanges(client.proxy.connections.slice(known).flatMap(({pokes}) => pokes)), ['put tasks/last']);
    neverFlickered(tasks, 'later');
    assert.deepEqual(client.reloads, []);
  });

  test('a draining worker, and then a draining gateway, hand their client over without a download', async t => {
    const cluster = await startCluster(t, {sql});
    const gateways = await startGateways(t, cluster.workers, 2);
    const {client, tasks} = await settledClient(cluster, gateways[0]);
    const {connections} = client.proxy;
    const known = connections.length;

    const counts = await Promise.all(cluster.workers.map(async worker => (await serving(worker)).connections));
    await cluster.workers[counts.indexOf(1)].stop();
    await isToldToReturnAtOnce(connections[known - 1]);
    await succeeds(client.mutate('addTask', {id: 'second'}));

    const current = connections.at(-1);
    client.moveTo(gateways[1]);
    await gateways[0].stop();
    await isToldToReturnAtOnce(current);
    await succeeds(client.mutate('addTask', {id: 'third'}));

    await client.agrees(tasks);
    const since = connections.slice(known).flatMap(({pokes}) => pokes);
    assert.deepEqual(rowChanges(since), ['put tasks/second', 'put tasks/third']);
    assert.deepEqual(await cluster.db.runs(), ['mine', 'second', 'third']);
  });

  test('without its coordinator, a worker serves reads, forwards mutations and says how stale it is', async t => {
    const cluster = await startCluster(t, {sql, workers: 1});
    const {db, coordinator, workers} = cluster;
    const {client, tasks} = await settledClient(cluster, workers[0]);
    assert.equal((await serving(workers[0])).stale_seconds, null);

    await coordinator.stop('SIGKILL');
    const mutation = client.mutate('addTask', {id: 'meanwhile'});
    await eventually(async () => assert.deepEqual(await db.runs(), ['mine', 'meanwhile']));
    const newcomer = await cluster.connect(workers[0], {userID: 'bob'});
    const stale = newcomer.watch(allTasks);
    await shows(stale, ['a', 'b', 'c', 'mine']);
    await until('staleness in the status', async () => (await serving(workers[0])).stale_seconds >= 1);
    assert.match((await serving(workers[0])).stale_reason, /coordinator/);
    assert.equal(mutation.outcome, undefined);

    await coordinator.start();
    await succeeds(mutation);
    await client.agrees(tasks);
    await newcomer.agrees(stale);
    await until('the status to clear', async () => (await serving(workers[0])).stale_seconds === null);
    assert.deepEqual(client.proxy.pokes.filter(isReset), []);
  });

  test('a coordinator that lost its disk shows what its copy waits for while workers serve the old data', async t => {
    const cluster = await startCluster(t, {sql, workers: 1});
    const {db, coordinator, workers} = cluster;
    const {client, tasks} = await settledClient(cluster, workers[0]);
    const known = client.proxy.pokes.length;
    await coordinator.stop('SIGKILL');
    coordinator.wipe();
    await db.sql(`delete from tasks where id = 'a'`);

    const blocker = await db.pool.connect();
    try {
      await blocker.query('begin; lock comments in row exclusive mode; insert into comments (id) values (1)');
      coordinator.url = await coordinator.spawn().address();
      await eventually(async () => {
        const {ready, replication} = await coordinator.status();
        assert.deepEqual([ready, replication.problems[0]?.code], [false, 'open_transaction']);
      });
      await shows((await cluster.connect(workers[0])).watch(allTasks), ['a', 'b', 'c', 'mine']);
    } finally {
      blocker.release(true);
    }

    await client.agrees(tasks);
    assert.deepEqual(rowChanges(client.proxy.pokes.slice(known)), ['del tasks/a']);
    await eventually(async () => assert.equal((await db.slots()).length, 1));
  });

  test('a coordinator restarted from an old disk copies afresh, and no client sees the old state', async t => {
    const cluster = await startCluster(t, {sql, workers: 1});
    const {db, coordinator, workers} = cluster;
    await coordinator.stop();
    const backup = `${coordinator.dataDir}-backup`;
    cpSync(coordinator.dataDir, backup, {recursive: true});
    await coordinator.start();
    const {client, tasks} = await settledClient(cluster, workers[0]);

    await coordinator.stop();
    coordinator.wipe();
    cpSync(backup, coordinator.dataDir, {recursive: true});
    await db.sql(`insert into tasks (id) values ('meanwhile')`);
    await coordinator.start();
    await succeeds(client.mutate('addTask', {id: 'after'}));
    await client.agrees(tasks);
    for (const id of ['mine', 'meanwhile']) neverFlickered(tasks, id);
    assert.deepEqual([await db.runs(), client.reloads], [['mine', 'after'], []]);
  });
});
