// `syncline dev`: from sign-up to live sync, through the gateway.
import assert from 'node:assert/strict';
import {test} from 'node:test';
import {App} from '../harness/app.ts';
import {Client, RawClient, SECRET, allTasks, eventually, shows, succeeds} from '../harness/index.ts';
import {sharedPostgres} from '../harness/postgres.ts';
import {startService} from '../harness/service.ts';

test('clusters of two organisations', async t => {
  const [service, postgres] = await Promise.all([startService(t), sharedPostgres()]);
  const tenants = [];
  for (const name of ['acme', 'globex']) {
    const db = await postgres.createDatabase(
      t,
      `insert into tasks (id) values ('${name}'); create publication their_own for table labels`,
    );
    const app = await new App(db).start(t);
    const org = await service.signUp(name);
    const before = new Set(service.process.descendants().map(({pid}) => pid));
    const {url} = await org.createCluster('main', {db, app});
    const processes = service.process
      .descendants()
      .filter(({pid, command}) => !before.has(pid) && / (engine|coordinator|worker)\b/.test(command));
    const client = await Client.start(t, app, () => url);
    tenants.push({db, app, org, url, processes, client, tasks: client.watch(allTasks)});
  }
  const [acme, globex] = tenants;

  await t.test('sync side by side, each with its own rows', async () => {
    await succeeds(acme.client.mutate('addTask', {id: 'mutated'}));
    await globex.db.sql(`insert into tasks (id) values ('inserted')`);
    await shows(acme.tasks, ['acme', 'mutated']);
    await shows(globex.tasks, ['globex', 'inserted']);
  });

  await t.test("cannot be read or deleted with the other's token", async () => {
    for (const method of ['GET', 'DELETE']) {
      assert.equal((await service.call(method, '/v1/orgs/acme/clusters/main', globex.org.token)).status, 404);
    }
    const {body} = await globex.org.request('GET', 'clusters');
    assert.deepEqual(
      body.items.map(({url}) => url),
      [globex.url],
    );
    assert.ok(!JSON.stringify(body).includes(new URL(globex.db.url).password));
  });

  await t.test('accept an 8 KB protocol header and cookies at the gateway', async t => {
    const client = await RawClient.connect(t, acme.url, {
      userID: 'ada',
      auth: acme.app.signIn('ada'),
      queries: [allTasks],
      init: {padding: 'x'.repeat(5700)},
      headers: {Cookie: `session=${'c'.repeat(6000)}`},
    });
    await client.got(allTasks);
  });

  await t.test('a killed cluster is restarted, and the other does not notice', async () => {
    assert.notDeepEqual(acme.processes, []);
    for (const {pid} of acme.processes) process.kill(pid, 'SIGKILL');
    await acme.client.proxy.connections[0].closeCode();
    for (const {db} of tenants) await db.sql(`insert into tasks (id) values ('after-kill')`);
    for (const {client, tasks} of tenants) await client.agrees(tasks);
    assert.equal(globex.client.proxy.connections.length, 1);
  });

  await t.test("an owner's admin token opens their cluster alone, and its metrics reach them", async () => {
    const get = (url, token) => fetch(url, {headers: {Authorization: `Bearer ${token}`}});
    const {token} = (await globex.org.request('POST', 'clusters/main/admin-token')).body;
    assert.equal((await get(`${globex.url}/admin/status`, token)).status, 200);
    await eventually(async () => assert.equal((await get(`${acme.url}/admin/status`, token)).status, 401));
    const metrics = await (await get(`${service.url}/v1/orgs/globex/clusters/main/metrics`, globex.org.token)).text();
    for (const node of ['coordinator', 'worker-0']) assert.ok(metrics.includes(`syncline_ready{node="${node}"} 1\n`));
  });

  await t.test('a client follows its cluster through a resync and a pause', async () => {
    const {org, db, client, tasks} = globex;
    const reaches = phase =>
      eventually(async () => assert.equal((await org.request('GET', 'clusters/main')).body.status.phase, phase));
    await org.request('POST', 'clusters/main/resync');
    await reaches('ready');
    await db.sql(`insert into tasks (id) values ('after-resync')`);
    await client.agrees(tasks);

    await org.request('POST', 'clusters/main/pause');
    await reaches('paused');
    assert.deepEqual(await db.slots(), []);
    await db.sql(`insert into tasks (id) values ('while-paused')`);
    await org.request('POST', 'clusters/main/resume');
    await client.agrees(tasks);
    await reaches('ready');
  });

  await t.test('deleting one removes its slot and publication, and nothing else', async () => {
    const footprint = async ({db}) => ({slots: await db.slots(), publications: await db.publications()});
    const [doomed, other] = [await footprint(acme), await footprint(globex)];
    assert.ok(doomed.slots.length > 0 && doomed.publications.length > 1);
    assert.equal((await acme.org.request('DELETE', 'clusters/main')).status, 202);
    await eventually(async () => assert.equal((await acme.org.request('GET', 'clusters/main')).status, 404));
    assert.deepEqual(await footprint(acme), {slots: [], publications: ['their_own']});
    assert.deepEqual(await acme.db.column('select "lastMutationID"::int from zero_0.clients'), [1]);

    assert.deepEqual(await footprint(globex), other);
    await succeeds(globex.client.mutate('addTask', {id: 'still-here'}));
  });

  await t.test('no password or token is logged', () => {
    for (const secret of [SECRET, new URL(acme.db.url).password, acme.org.token])
      assert.ok(!service.process.output.includes(secret));
  });
});
