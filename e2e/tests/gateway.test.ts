// `syncline gateway` between a stock client and an engine, with no proxy to soften its refusals.
import assert from 'node:assert/strict';
import {once} from 'node:events';
import {writeFileSync} from 'node:fs';
import {connect, createServer} from 'node:net';
import {join} from 'node:path';
import {test} from 'node:test';
import {allTasks, shows, startStack, succeeds, until} from '../harness/index.ts';
import {Process, SYNCLINE} from '../harness/process.ts';
import {defer, temporaryFolder} from '../harness/scope.ts';
import {Session} from '../harness/session.ts';

/** Gateways for the cluster `shop`, behind a load balancer that sends new connections to the newest. */
async function startGateways(t) {
  const routes = join(temporaryFolder(t), 'routes.json');
  const routeTo = (...urls) => {
    const workers = urls.map((url, n) => ({name: `worker-${n}`, address: new URL(url).host}));
    writeFileSync(routes, JSON.stringify({shop: {workers}}));
  };
  routeTo();

  let port;
  async function add() {
    const args = ['gateway', '--routes', routes, '--listen', '127.0.0.1:0', '--drain-notice', '0'];
    const gateway = new Process(t, SYNCLINE, args);
    port = new URL(await gateway.address()).port;
    return gateway;
  }

  const balancer = createServer(client => {
    const gateway = connect(port, '127.0.0.1');
    client.on('error', () => gateway.destroy()).pipe(gateway);
    gateway.on('error', () => client.destroy()).pipe(client);
  });
  await once(balancer.listen(0, '127.0.0.1'), 'listening');
  defer(t, () => void balancer.close());
  return {url: `http://127.0.0.1:${balancer.address().port}/shop`, add, routeTo};
}

test('a stock client waits for a starting cluster and outlives its gateway', async t => {
  const {db, app, engine} = await startStack(t, {sql: `insert into tasks (id) values ('first')`});
  const gateways = await startGateways(t);
  const first = await gateways.add();

  const settings = {cacheURL: gateways.url, userID: 'ada', auth: app.signIn('ada'), kvStore: 'mem'};
  const client = new Session(app.release.client, settings);
  defer(t, () => client.zero.close());
  const states = new Set();
  client.zero.connection.state.subscribe(({name}) => states.add(name));
  const told = text => client.log.some(line => line.includes(text));
  const tasks = client.watch(allTasks);

  await until('the hint to come back', () => told('no ready worker'));
  gateways.routeTo(engine.url);
  await shows(tasks, ['first']);

  await gateways.add();
  assert.deepEqual(await first.stop(), {code: 0, signal: null});
  await succeeds(client.mutate('addTask', {id: 'mutated'}));
  await db.sql(`insert into tasks (id) values ('inserted')`);
  await shows(tasks, ['first', 'inserted', 'mutated']);

  assert.ok(told('gateway is restarting'), client.log.join('\n'));
  assert.deepEqual([...states].sort(), ['connected', 'connecting']);
  assert.deepEqual(client.reloads, []);
});
