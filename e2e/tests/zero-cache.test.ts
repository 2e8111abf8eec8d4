// Against the real zero-cache 1.11.3.
import assert from 'node:assert/strict';
import {test} from 'node:test';
import {Client, RawClient, allTasks, isReset, shows, startStack, succeeds} from '../harness/index.ts';
import {ZeroCache} from '../harness/zero-cache.ts';

test('an open client moves from zero-cache with no reload, and its queued mutation runs once', async t => {
  const {db, app, engine, connectRaw} = await startStack(t, {
    start: false,
    sql: `insert into tasks (id) values ('kept'), ('stale')`,
  });
  const zeroCache = await new ZeroCache(t, engine.env).start();
  const client = await Client.start(t, app, () => zeroCache.url ?? engine.url);
  const tasks = await client.load(allTasks);
  await succeeds(client.mutate('addTask', {id: 'before'}));

  // Going back, zero-cache can parse our cookie, so it asks for a reload instead of leaving the client in error.
  await engine.start();
  const trial = await connectRaw({queries: [allTasks]});
  await trial.got(allTasks);
  const returning = await RawClient.connect(t, zeroCache.url, {...trial.resumption, auth: client.auth});
  assert.equal((await returning.first('error')).kind, 'ClientNotFound');

  client.proxy.offline();
  await zeroCache.stop();
  const queued = client.mutate('addTask', {id: 'queued'});
  await db.sql(`delete from tasks where id = 'stale'`);
  const connection = await client.proxy.online();
  assert.ok(isReset(await connection.poke()));
  // The tab believes that its queries were acknowledged, and lists them only when it connects again.
  assert.equal((await connection.first('error')).kind, 'Rehome');

  await succeeds(queued);
  await db.sql(`insert into tasks (id) values ('later')`);
  await shows(tasks, ['before', 'kept', 'later', 'queued']);
  assert.deepEqual(await db.runs(), ['before', 'queued']);
  assert.deepEqual(client.reloads, []);
});
