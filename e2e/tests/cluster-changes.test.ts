// Changing a cluster of `syncline dev` while a stock client uses it.
import assert from 'node:assert/strict';
import {test} from 'node:test';
import {App} from '../harness/app.ts';
import {Client, SECRET, allTasks, eventually, isReset, shows, succeeds} from '../harness/index.ts';
import {Postgres} from '../harness/postgres.ts';
import {startService} from '../harness/service.ts';

test('a cluster in use', async t => {
  const [service, postgres] = await Promise.all([startService(t), new Postgres(t).start()]);
  const db = await postgres.createDatabase(t, `create role syncer superuser login password '${SECRET}'`);
  const upstream = Object.assign(new URL(db.url), {username: 'syncer', password: SECRET});
  const app = await new App(db).start(t);
  const org = await service.signUp('acme');
  const {url} = await org.createCluster('main', {db, app}, {upstream_url: upstream.href, workers: {min: 3}});
  const change = async settings => {
    const {body: changed} = await org.request('PATCH', 'clusters/main', settings);
    await eventually(async () => {
      const {status} = (await org.request('GET', 'clusters/main')).body;
      assert.deepEqual([status.phase, status.ready_workers], ['ready', changed.workers.min], status.reason);
    });
  };
  await change({});
  const clients = await Promise.all(Array.from({length: 6}, () => Client.start(t, app, () => url)));
  const views = await Promise.all(clients.map(client => client.load(allTasks)));
  const everyoneWrites = async round => {
    await succeeds(...clients.map((client, n) => client.mutate('addTask', {id: `${round}-${n}`})));
    for (const [n, client] of clients.entries()) {
      await client.agrees(views[n]);
      assert.deepEqual(client.proxy.pokes.slice(1).filter(isReset), []);
    }
  };

  await t.test('loses workers and no writes', async () => {
    await Promise.all([change({workers: {min: 1}}), everyoneWrites('during')]);
    await everyoneWrites('after');
  });

  await t.test('takes a new password without a new copy', async () => {
    const rotated = Object.assign(new URL(upstream), {password: `${SECRET}-new`});
    await db.sql(`alter role syncer password '${rotated.password}'`);
    await change({upstream_url: rotated.href});
    await everyoneWrites('rotated');
  });

  await t.test('moves to another database and leaves nothing in the first', async t => {
    const other = await postgres.createDatabase(t, `insert into tasks (id) values ('elsewhere')`);
    await change({upstream_url: other.url});
    assert.deepEqual([await db.slots(), await db.publications()], [[], []]);
    await shows((await Client.start(t, app, () => url)).watch(allTasks), ['elsewhere']);
  });
});
