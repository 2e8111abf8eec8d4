// A cluster with workers in a second location, 40 ms away each way, as plain processes.
import assert from 'node:assert/strict';
import {readdirSync, writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {describe, test} from 'node:test';
import {startCluster, startPairedCluster} from '../harness/cluster.ts';
import {Crowd} from '../harness/crowd.ts';
import {Engine} from '../harness/engine.ts';
import {
  ADMIN_PASSWORD,
  RawClient,
  SECRET,
  allLabels,
  allTasks,
  eventually,
  ids,
  isReset,
  myTasks,
  neverFlickered,
  query,
  rowChanges,
  shows,
  succeeds,
  until,
} from '../harness/index.ts';
import {expectErrors} from '../harness/logs.ts';
import {read} from '../harness/reads.ts';
import {recordIsStored} from '../harness/records.ts';
import {temporaryFolder} from '../harness/scope.ts';
import {behindTls, selfSigned} from '../harness/tls.ts';

const SQL = `insert into tasks (id) values ('a'), ('b'), ('c')`;
/** Rows whose text repeats, and is different in each. */
const notes = (from: number, to: number) => `
  insert into comments (id, body) select n, repeat(md5(n::text), 30) from generate_series(${from}, ${to}) n;`;

const search = (text: string) =>
  query(zql => zql.tasks.where('project', 'q').where('title', 'ILIKE', `%${text}%`).limit(5));

const serving = async worker => (await worker.status()).serving;
const problems = async relay => (await relay.status()).replication.problems.map(({code}) => code);
const hasProblem = (relay, code) => eventually(async () => assert.deepEqual(await problems(relay), [code]));
const isReady = async node => (await fetch(`${node.url}/readyz`)).ok;
const ask = async (node, path) =>
  (await fetch(node.url + path, {headers: {Authorization: `Bearer ${ADMIN_PASSWORD}`}})).text();

async function start(t, {sql = SQL, env = {}, relayEnv = {}, begin = startCluster} = {}) {
  const cluster = await begin(t, {sql, env, workers: 1});
  return {...cluster, near: cluster.workers[0], far: await cluster.addLocation({env: relayEnv})};
}

/** Has a client's next connection go to `worker`, and returns that connection. */
function travel(client, worker) {
  client.proxy.offline();
  client.moveTo(worker);
  return client.proxy.online();
}

describe('a read location', {concurrency: 3}, () => {
  test('that is cut off serves what it has, says so, stops at its limit, and catches up by itself', async t => {
    const {db, app, far, coordinator, connect} = await start(t, {relayEnv: {SYNCLINE_MAX_STALE_SECONDS: '8'}});
    const client = await connect(far.worker);
    const tasks = await client.load(allTasks);
    await succeeds(client.mutate('addTask', {id: 'before'}));
    assert.equal((await serving(far.worker)).stale_seconds, null);

    const heal = far.wan.silence();
    await db.sql(`delete from tasks where id = 'a'`);
    const pending = client.mutate('addTask', {id: 'during'});
    await eventually(async () => assert.deepEqual(await db.runs(), ['before', 'during']));
    await hasProblem(far.relay, 'home_unreachable');
    await until('the worker to say how stale it is', async () => (await serving(far.worker)).stale_seconds >= 5);
    await eventually(async () => assert.match(String((await serving(far.worker)).stale_reason), /relay/));
    await until('home to show the lag', async () => (await coordinator.status()).read_locations[0].lag_ms > 3000);

    await until('the worker to stop serving', async () => !(await isReady(far.worker)));
    await until('the client to be told', () => client.proxy.received('error').some(it => /cut off/.test(it.message)));
    assert.equal((await read(far.worker.url, allTasks, app.signIn('ada'))).status, 503);
    assert.equal(pending.outcome, undefined);

    // Restarts do not make the data younger.
    await Promise.all([far.relay.stop('SIGKILL'), far.worker.stop('SIGKILL')]);
    await far.relay.start();
    assert.equal((await far.relay.status()).relay.expired, true);
    far.worker.url = await far.worker.spawn().address();
    await eventually(async () => assert.match(String((await serving(far.worker)).stale_reason), /relay/));
    assert.equal(await isReady(far.worker), false);
    await until('home to count it as gone', async () => !(await coordinator.status()).read_locations[0].connected);

    heal();
    await succeeds(pending);
    await client.agrees(tasks);
    neverFlickered(tasks, 'during');
    await until('the status to clear', async () => (await serving(far.worker)).stale_seconds === null);
    assert.deepEqual([await problems(far.relay), client.proxy.pokes.filter(isReset)], [[], []]);
    assert.equal((await coordinator.status()).replication.counters.recopies, 0);
  });

  test('loads, admits and resumes clients with no word from home, and holds no slot back', async t => {
    const {db, app, near, far, connect} = await start(t);
    const traveller = await connect(near);
    const tasks = await traveller.load(allTasks);
    await succeeds(traveller.mutate('addTask', {id: 'mine'}));
    // This query's record is written after that of the group's owner.
    await traveller.load(allLabels);
    traveller.proxy.offline();
    await recordIsStored(far.relay, traveller.proxy);
    await db.sql(`delete from tasks where id = 'a'`);
    const token = app.signIn('ada');
    await eventually(async () => assert.equal((await read(far.worker.url, allTasks, token)).body.length, 3));

    far.wan.silence();
    assert.deepEqual(rowChanges((await travel(traveller, far.worker)).pokes), ['del tasks/a']);
    await traveller.agrees(tasks);
    await shows((await connect(far.worker, {userID: 'bob'})).watch(allTasks), ['b', 'c', 'mine']);
    const {clientGroupID} = traveller.proxy.connections[0].parameters;
    const stranger = await RawClient.connect(t, far.worker.url, {
      userID: 'eve',
      auth: app.signIn('eve'),
      clientGroupID,
    });
    assert.deepEqual([(await stranger.first('error')).kind, stranger.pokes], ['Unauthorized', []]);

    await db.sql(notes(1, 100));
    const [lsn] = await db.column('select pg_current_wal_lsn()');
    const passed = `select from pg_replication_slots where database = current_database() and confirmed_flush_lsn >= '${lsn}'`;
    await until('the slot to move on', async () => (await db.sql(passed)).length === 1);
  });

  test('gives nobody a group that another user claimed while it was cut off', async t => {
    const {db, app, near, far, connect} = await start(t);
    const heal = far.wan.silence();
    const owner = await connect(near);
    await succeeds(owner.mutate('addTask', {id: 'mine'}));
    const {clientGroupID} = owner.proxy.connections[0].parameters;
    const eve = {userID: 'eve', auth: app.signIn('eve'), clientGroupID, queries: [allTasks]};
    const stranger = await RawClient.connect(t, far.worker.url, eve);
    await stranger.got(allTasks);
    stranger.push([1]);
    await hasProblem(far.relay, 'home_unreachable');
    heal();
    assert.equal((await stranger.first('error')).kind, 'Unauthorized');
    assert.deepEqual(await db.runs(), ['mine']);
    assert.deepEqual(
      stranger.pokes.flatMap(({mutationIDs}) => Object.keys(mutationIDs)),
      [],
    );
  });

  test('takes a client that moves across with a mutation pending, and never shows it the past', async t => {
    const {db, near, far, coordinator, connect} = await start(t);
    const client = await connect(near);
    const tasks = await client.load(allTasks);
    await succeeds(client.mutate('addTask', {id: 'first'}));
    await recordIsStored(far.relay, client.proxy);
    const known = client.proxy.pokes.length;

    const heal = far.wan.silence();
    await succeeds(client.mutate('addTask', {id: 'ahead'}));
    client.proxy.offline();
    const pending = client.mutate('addTask', {id: 'pending'});
    const refused = await travel(client, far.worker);
    assert.deepEqual([refused.pokes, (await refused.first('error')).kind], [[], 'Rehome']);
    heal();
    await succeeds(pending);

    const labels = await client.load(allLabels);
    client.proxy.offline();
    await recordIsStored(coordinator, client.proxy);
    const back = client.mutate('addTask', {id: 'back'});
    await travel(client, near);
    await succeeds(back);
    await client.agrees(tasks, labels);
    const pokes = client.proxy.pokes.slice(known);
    assert.deepEqual(rowChanges(pokes), ['put tasks/ahead', 'put tasks/back', 'put tasks/pending']);
    for (const id of ['ahead', 'pending', 'back']) neverFlickered(tasks, id);
    assert.deepEqual([await db.runs(), client.reloads], [['first', 'ahead', 'pending', 'back'], []]);
  });

  test('is sent each change once, compressed, however many workers and clients it has', async t => {
    const {db, app, far, coordinator, connect} = await start(t, {sql: `${SQL};${notes(1, 2000)}`});
    const snapshot = far.wan.bytes;
    assert.ok(snapshot < 2000 * 960 * 0.5, `The snapshot took ${snapshot} bytes`);
    const view = (await connect(far.worker)).watch(allTasks);
    async function costOf(id: string, from: number) {
      const before = far.wan.bytes;
      await db.sql(`${notes(from, from + 3999)} insert into tasks (id) values ('${id}')`);
      await until('the write to arrive', () => ids(view.rows).includes(id));
      return far.wan.bytes - before;
    }
    const alone = await costOf('d', 10_000);
    assert.ok(alone < 4000 * 960 * 0.25, `The write took ${alone} bytes`);

    const before = far.wan.bytes;
    const others = await Promise.all([far.startWorker(), far.startWorker()]);
    assert.ok(far.wan.bytes - before < snapshot / 4, `Two more workers took ${far.wan.bytes - before} bytes`);
    const crowds = await Promise.all(others.map(({url}) => Crowd.gather(t, app, url!, 10, [allTasks])));
    await costOf('e', 20_000);
    const crowded = await costOf('f', 30_000);
    for (const crowd of crowds) await crowd.resumedWith(['a', 'b', 'c', 'd', 'e', 'f']);
    assert.ok(crowded < alone * 1.25, `It took ${alone} bytes with one worker, and ${crowded} with three`);

    const [link] = (await coordinator.status()).read_locations;
    assert.deepEqual([link.name, link.connected], ['far', true]);
    assert.ok(link.sent_bytes > 2 * alone && link.sent_bytes < 2 * far.wan.bytes);
    assert.ok((await far.relay.status()).relay.received_bytes > 2 * alone);
    await until('a lag of a round trip', async () => (await far.relay.status()).replication.lag_ms >= 75);
    assert.match(await ask(coordinator, '/metrics'), /^syncline_location_connected\{.*location="far".*\} 1$/m);
  });

  test('gets nothing once it is removed, nor without its own key', async t => {
    const {db, near, far, locations, coordinator, connect} = await start(t);
    const tasks = await (await connect(far.worker)).load(allTasks);
    const {SYNCLINE_DATA_DIR: _, ...env} = far.relay.env;
    for (const change of [
      {SYNCLINE_LOCATION_NAME: 'unlisted'},
      {SYNCLINE_LOCATION_KEY: `${SECRET}-of-another-location`.padEnd(32, 'k')},
    ]) {
      const stranger = new Engine(t, {...env, ...change}, 'relay');
      stranger.url = await stranger.spawn().address();
      await hasProblem(stranger, 'location_not_listed');
      assert.equal((await stranger.status()).relay.received_bytes, 0);
      assert.deepEqual(readdirSync(join(stranger.dataDir, 'follower')), []);
      await stranger.stop();
    }
    assert.equal((await fetch(`${far.gateway.url}/shop/link`, {method: 'POST'})).status, 404);

    locations.remove('far');
    await hasProblem(far.relay, 'location_not_listed');
    assert.deepEqual((await coordinator.status()).read_locations, []);
    const received = async () => (await far.relay.status()).relay.received_bytes;
    const before = await received();
    await db.sql(`insert into tasks (id) values ('marker')`);
    await shows((await connect(near)).watch(allTasks), ['a', 'b', 'c', 'marker']);
    const attempts = far.wan.bytes;
    await until('the relay to try again', () => far.wan.bytes > attempts);
    assert.deepEqual([await received(), ids(tasks.rows)], [before, ['a', 'b', 'c']]);

    locations.add('far');
    await shows(tasks, ['a', 'b', 'c', 'marker']);
  });

  test('reaches its home at an https address that it trusts', async t => {
    const {far, connect} = await start(t);
    const front = await behindTls(t, far.wan.url, selfSigned('-addext', 'basicConstraints=CA:FALSE'));
    const client = await connect(far.worker);
    expectErrors(t, /failed to verify TLS certificate/);
    far.relay.env.SYNCLINE_HOME_URL = `${front.url}/shop/`;
    await far.relay.restart();
    await hasProblem(far.relay, 'home_unreachable');
    assert.match(far.relay.log, /certificate/);

    far.relay.env.SSL_CERT_FILE = join(temporaryFolder(t), 'ca.pem');
    writeFileSync(far.relay.env.SSL_CERT_FILE, front.first.cert);
    await far.relay.restart();
    await succeeds(client.mutate('addTask', {id: 'secure'}));
    assert.equal(far.relay.log.match(/downloading a snapshot/g)?.length, 1);
  });

  test('follows a standby that takes over, and a coordinator that starts a new epoch', async t => {
    const {db, far, coordinator: pair, connect} = await start(t, {begin: startPairedCluster});
    const client = await connect(far.worker);
    const tasks = await client.load(allTasks);
    const {active, standby} = await pair.settled();
    await active.stop('SIGKILL');
    await succeeds(client.mutate('addTask', {id: 'takeover'}));
    assert.equal(far.relay.log.match(/downloading a snapshot/g)?.length, 1);
    await far.gateway.restart();
    await succeeds(client.mutate('addTask', {id: 'gateway'}));

    await standby.stop('SIGKILL');
    standby.wipe();
    standby.env.SYNCLINE_STANDBY = 'false';
    await db.sql(`delete from tasks where id = 'a'`);
    await standby.start();
    await succeeds(client.mutate('addTask', {id: 'epoch'}));
    await client.agrees(tasks);
    assert.equal(far.relay.log.match(/switching to the snapshot/g)?.length, 2);
    assert.deepEqual([client.proxy.pokes.filter(isReset), client.reloads], [[], []]);
  });

  test('shares its indexes, follows migrations and revocations, and counts its usage', async t => {
    const sql = `insert into members values ('p', 'ada');
      insert into tasks (id, project, rank, title) select n, 'q', n, 'Task ' || n from generate_series(1, 6000) n;
      insert into tasks (id, project) values ('secret', 'p')`;
    const env = {ZERO_AUTH_REVALIDATE_INTERVAL_SECONDS: '1', ZERO_AUTH_RETRANSFORM_INTERVAL_SECONDS: '1'};
    const {db, app, near, far, connect} = await start(t, {sql, env});
    const client = await connect(far.worker);
    const mine = await client.load(myTasks);
    assert.deepEqual(ids(mine.rows), ['secret']);
    await client.load(search('unusual'));
    const listed = () => db.sql(`select from zero_0.syncline_indexes where definition like '%"searched":["title"]%'`);
    await until('the index to be reported', async () => (await listed()).length === 1);
    // This search ends within its first page, so it would never earn the index itself.
    await (await connect(near)).load(search('task'));
    await eventually(async () => assert.match(await ask(near, '/insights'), /the text of title/));

    await db.sql(`alter table members alter role type varchar(20); delete from members`);
    await shows(mine, []);
    app.revoke(client.auth);
    await client.reaches('needs-auth');
    const {usage} = await until('compute', async () => {
      const status = await far.worker.status();
      return status.usage.compute_seconds > 0 && status;
    });
    assert.ok(usage.sent_bytes > 0);
    assert.equal((await far.relay.status()).usage.compute_seconds, 0);
  });
});

test('a relay and a coordinator name the setting that is wrong, and never its value', async t => {
  const key = `${SECRET}-key`.padEnd(32, 'k');
  const good = {
    SYNCLINE_CLUSTER_KEY: key,
    SYNCLINE_HOME_URL: 'http://127.0.0.1:1',
    SYNCLINE_LOCATION_NAME: 'far',
    SYNCLINE_LOCATION_KEY: key,
    ZERO_UPSTREAM_DB: 'postgres://nobody@127.0.0.1:1/none',
  };
  for (const [role, change, message] of [
    ['relay', {SYNCLINE_HOME_URL: ''}, /SYNCLINE_HOME_URL must be/],
    ['relay', {SYNCLINE_ADDRESS_GUARD: 'true'}, /SYNCLINE_HOME_URL cannot be used/],
    ['relay', {SYNCLINE_LOCATION_NAME: 'Far away'}, /SYNCLINE_LOCATION_NAME cannot be used/],
    ['relay', {SYNCLINE_LOCATION_KEY: SECRET}, /SYNCLINE_LOCATION_KEY .* at least 32/],
    ['relay', {SYNCLINE_MAX_STALE_SECONDS: '1'}, /SYNCLINE_MAX_STALE_SECONDS must be at least 5/],
    ['coordinator', {SYNCLINE_READ_LOCATIONS: `a=${key},${key}`}, /SYNCLINE_READ_LOCATIONS \(entry 2\).*name=key/],
    ['coordinator', {SYNCLINE_READ_LOCATIONS: `a=${key},a=${key}x`}, /lists `a` twice/],
  ] as const) {
    const run = new Engine(t, {...good, ...change}, role).spawn();
    assert.equal((await run.ended()).code, 1);
    assert.match(run.output, message);
  }
});
