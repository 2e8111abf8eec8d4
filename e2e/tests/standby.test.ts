// A standby coordinator, and coordinators that have been replaced without knowing it.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {App} from '../harness/app.ts';
import {startCluster, startPairedCluster} from '../harness/cluster.ts';
import {FaultPoints} from '../harness/fault-points.ts';
import {Client, allTasks, eventually, ids, isReset, rowChanges, succeeds, until} from '../harness/index.ts';
import {partition} from '../harness/pair.ts';
import {sharedPostgres} from '../harness/postgres.ts';
import {Process, SYNCLINE} from '../harness/process.ts';
import {readHistory} from '../harness/reads.ts';
import {recordIsStored} from '../harness/records.ts';
import {startService} from '../harness/service.ts';

const sql = `insert into tasks (id) values ('a'), ('b'), ('c')`;

const replication = async node => (await node.status()).replication;
const hasProblem = (node, code) => async () => (await replication(node)).problems.some(it => it.code === code);

function freeze(node) {
  node.process.signal('SIGSTOP');
  return () => node.process.signal('SIGCONT');
}

async function stop(node, signal, then = () => {}) {
  await node.stop(signal);
  then();
  return () => node.start();
}

/** Each harms a node, and returns what brings it back. */
const HARMS = {
  stopped: node => stop(node, 'SIGTERM'),
  killed: node => stop(node, 'SIGKILL'),
  'without its disk': node => stop(node, 'SIGKILL', () => node.wipe()),
  frozen: freeze,
  'cut off': node => partition(node, 'everything'),
  'cut off from Postgres': node => partition(node, 'Postgres'),
  'cut off from the other nodes': node => partition(node, 'nodes'),
};

/** A cluster with a standby, and a client that has all tasks. */
async function start(t, options) {
  const cluster = await startPairedCluster(t, {sql, workers: 1, ...options});
  const client = await cluster.connect(cluster.workers[0]);
  const tasks = await client.load(allTasks);
  const [slots, resets, written] = [await cluster.db.slots(), client.proxy.pokes.filter(isReset).length, []];
  function write() {
    written.push(`write-${written.length}`);
    return client.mutate('addTask', {id: written.at(-1)});
  }
  /** Checks that nothing was lost, run twice or downloaded again. */
  async function isUnharmed() {
    await client.agrees(tasks);
    assert.deepEqual([await cluster.db.runs(), await cluster.db.slots()], [written, slots]);
    assert.deepEqual([client.proxy.pokes.filter(isReset).length, client.reloads], [resets, []]);
  }
  return {...cluster, pair: cluster.coordinator, client, tasks, write, isUnharmed};
}

describe('a coordinator', {concurrency: 3}, () => {
  test('that has been replaced lets go of the database once it has no workers, and after a teardown', async t => {
    const {db, coordinator: old, workers, newCoordinator} = await startCluster(t, {sql, workers: 1});
    const next = await newCoordinator().start();
    workers[0].link.redirect(() => next.url);
    await until('the old one to stop', hasProblem(old, 'superseded'), 120_000);
    const inUse = `select slot_name from pg_replication_slots where active and database = current_database()`;
    await eventually(async () => assert.deepEqual(await db.column(inUse), [(await replication(next)).slot]));

    // Neither has been stopped, as on a machine that nobody can reach.
    await new Process(t, SYNCLINE, ['teardown'], next.env).ended();
    for (const node of [old, next]) await until('it to retire', hasProblem(node, 'retired'));
    assert.deepEqual([await db.slots(), await db.publications()], [[], []]);
    await next.restart();
    await eventually(async () => assert.equal((await replication(next)).phase, 'streaming'));
  });

  test('of a hosted cluster gets a standby, hands over to it for a change, and loses it again', async t => {
    const [service, postgres] = await Promise.all([startService(t), sharedPostgres()]);
    const db = await postgres.createDatabase(t, sql);
    const app = await new App(db).start(t);
    const org = await service.signUp('acme');
    const {url} = await org.createCluster('main', {db, app});
    const client = await Client.start(t, app, () => url);
    const [tasks, slots] = [await client.load(allTasks), await db.slots()];

    /** Returns the role of each coordinator, once the change is made. */
    async function change(settings) {
      const {generation} = (await org.request('PATCH', 'clusters/main', settings)).body;
      const {nodes, conditions} = await eventually(async () => {
        const {status} = (await org.request('GET', 'clusters/main')).body;
        assert.deepEqual([status.phase, status.observed_generation], ['ready', generation], status.reason);
        return status;
      });
      await succeeds(client.mutate('addTask', {id: `change-${generation}`}));
      const roles = nodes.map(({role}) => role).filter(role => role !== 'worker');
      assert.equal(conditions.find(({kind}) => kind === 'standby')?.ok, roles.includes('standby') || undefined);
      return roles;
    }
    assert.deepEqual(await change({standby: true}), ['coordinator', 'standby']);
    assert.deepEqual(await change({history_hours: 5}), ['standby', 'coordinator']);
    assert.deepEqual(await change({standby: false}), ['coordinator']);
    await client.agrees(tasks);
    assert.deepEqual([await db.slots(), client.proxy.pokes.slice(1).filter(isReset)], [slots, []]);
  });

  test('that fails in any way is replaced by its standby, on the same slot and with the same history', async t => {
    const {pair, workers, write, isUnharmed} = await start(t);
    await succeeds(write());
    for (const [name, harm] of Object.entries(HARMS)) {
      const {active, standby} = await pair.settled();
      const copies = (await replication(standby)).counters.table_copies;
      const began = performance.now();
      const heal = await harm(active);
      await succeeds(write());
      t.diagnostic(`${name}: a write took ${Math.round(performance.now() - began)} ms`);
      const {failover, counters} = await replication(standby);
      assert.deepEqual([failover.active, counters.table_copies], [true, copies], name);
      await heal();
      await succeeds(write());
    }
    const {active, standby} = await pair.settled();
    await isUnharmed();
    const compute = async node => (await node.status()).usage.compute_seconds;
    const before = await Promise.all([active, standby].map(compute));
    await until('the standby to be metered', async () => (await compute(standby)) > before[1] + 1);
    assert.equal(await compute(active), before[0]);
    const {body} = await readHistory(workers[0].url, {kind: 'row', table: 'tasks', key: 'write-0'});
    assert.equal(body.changes.length, 1);
  });

  test('leaves its standby the state of views, so that none is computed again', async t => {
    const view = `create view pairs as select a.id, count(*)::int as later, max(length(b.id)) as longest
      from tasks a join tasks b on a.done is not distinct from b.done and a.id <> b.id group by a.id`;
    const {db, pair, workers, write} = await start(t, {sql: `${sql}; ${view}`, env: {SYNCLINE_VIEWS: 'pairs'}});
    const {active, standby} = await pair.settled();
    await until('the view to be live', async () => (await replication(active)).views[0]?.state === 'live');
    await succeeds(write());
    await active.stop('SIGKILL');
    await succeeds(write());
    await db.sql(`delete from tasks where id like 'write-%'`);
    await eventually(async () => {
      const {body} = await readHistory(workers[0].url, {kind: 'row', table: 'pairs', key: 'a'});
      assert.deepEqual(body.rows, await db.sql(`select * from pairs where id = 'a'`));
      assert.ok(body.changes.length >= 3);
    });
    const computed = [active, standby].map(node => node.process.output.includes('computed a view'));
    assert.deepEqual(computed, [true, false]);
  });

  test('goes on without its standby, which then does not take over', async t => {
    const {pair, write, isUnharmed} = await start(t);
    for (const harm of [HARMS.killed, HARMS.frozen]) {
      const heal = await harm((await pair.settled()).standby);
      await succeeds(write());
      await heal();
    }
    const {active, standby} = await pair.settled();
    const join = partition(standby, 'nodes');
    await succeeds(write());
    await active.stop('SIGKILL');
    await until('the standby to miss it', hasProblem(standby, 'not_following'));
    await eventually(async () =>
      assert.deepEqual((await replication(standby)).failover, {active: false, ready: false}),
    );
    await active.start();
    join();
    await succeeds(write());
    await pair.settled();
    await isUnharmed();
  });

  test('that dies with a commit which its standby lacks has shown it to nobody', async t => {
    const points = new FaultPoints(t);
    const {db, pair, write, isUnharmed} = await start(t, {env: points.env});
    for (const name of ['commit-applied', 'commit-synced', 'commit-published']) {
      const {active, standby} = await pair.settled();
      const point = points.hold(name);
      const join = standby.outbound.silence();
      const mutation = write();
      await point.reached();
      await active.stop('SIGKILL');
      point.release();
      standby.outbound.cut();
      join();
      await db.sql(`update tasks set title = '${name}'`);
      await active.start();
      await succeeds(mutation);
    }
    await isUnharmed();
  });

  test('hands its standby a copy that is under way, and what returning clients need', async t => {
    const points = new FaultPoints(t);
    const {db, pair, workers, client, tasks} = await start(t, {workers: 2, env: points.env});
    const {active, standby} = await pair.settled();
    client.proxy.offline();
    await recordIsStored(standby, client.proxy);

    const point = points.hold('copy-swapping');
    await db.sql(`alter table tasks alter title type text using title || ''`);
    await point.reached();
    await db.sql(`delete from tasks where id = 'a'`);
    await Promise.all([active, workers[0]].map(node => node.stop('SIGKILL')));
    point.release();
    client.moveTo(workers[1]);
    const seen = client.proxy.pokes.length;
    await client.proxy.online();
    await client.agrees(tasks);
    assert.deepEqual([ids(tasks.rows), rowChanges(client.proxy.pokes.slice(seen))], [['b', 'c'], ['del tasks/a']]);
    assert.equal((await replication(standby)).counters.recopies, 0);
  });

  test('and its standby both outlive a lost slot, and the loss of both disks', async t => {
    const {db, pair, client, tasks, write} = await start(t);
    const [slot] = await db.slots();
    await eventually(() =>
      db.sql(`select pg_terminate_backend(active_pid, 5000), pg_drop_replication_slot(slot_name)
              from pg_replication_slots where slot_name = '${slot}'`),
    );
    await succeeds(write());
    const heal = await HARMS.killed((await pair.settled()).active);
    await succeeds(write());
    await heal();

    await Promise.all(pair.nodes.map(node => node.stop('SIGKILL')));
    for (const node of pair.nodes) node.wipe();
    const mutation = write();
    // They give the one that had the data half a minute to return.
    await Promise.all(pair.nodes.map(node => node.start()));
    await succeeds(mutation);
    await client.agrees(tasks);
    await pair.settled();
    assert.equal((await db.slots()).length, 1);
  });
});
