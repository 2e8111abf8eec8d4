// A returning client is sent the difference or, when that cannot be known, one harmless reset.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {
  SIDE_BY_SIDE,
  allLabels,
  allTasks,
  clears,
  desire,
  isReset,
  neverFlickered,
  outcomeOf,
  query,
  rowChanges,
  shows,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';
import {recordIsStored} from '../harness/records.ts';

const MANY_TASKS = `insert into tasks (id, rank) select 't' || n, n from generate_series(1, 300) n;
  insert into labels values ('l', 'l')`;
const topHundred = query(zql => zql.tasks.orderBy('rank', 'asc').limit(100));

async function loseDisk(engine) {
  await engine.stop();
  engine.wipe();
  await engine.start();
}

describe('resume', SIDE_BY_SIDE, () => {
  for (const signal of [undefined, 'SIGTERM', 'SIGKILL']) {
    test(`a returning client receives only what changed${signal ? `, across a restart by ${signal}` : ''}`, async t => {
      const {db, engine, connect} = await startStack(t, {sql: MANY_TASKS});
      const client = await connect();
      const views = [await client.load(topHundred), await client.load(allLabels)];
      client.proxy.offline();
      const before = client.proxy.pokes.length;
      await db.sql(`update tasks set title = 'edited' where id in ('t5', 't200'); delete from tasks where id = 't7'`);
      if (signal === 'SIGKILL') await recordIsStored(engine, client.proxy);
      if (signal) await engine.stop(signal);
      await db.sql(`update tasks set title = 'edited' where id = 't9'`);
      if (signal) await engine.start();
      await client.proxy.online();
      await client.agrees(...views);
      assert.deepEqual(rowChanges(client.proxy.pokes.slice(before)), [
        'del tasks/t7',
        'put tasks/t101',
        'put tasks/t5',
        'put tasks/t9',
      ]);
    });
  }

  test('every connect lists all queries and gets a first poke, even when nothing changed', async t => {
    const {connectRaw} = await startStack(t, {sql: MANY_TASKS});
    const first = await connectRaw({queries: [topHundred]});
    await first.got(topHundred);
    await first.close();
    const again = await connectRaw({...first.resumption, queries: [topHundred]});
    const poke = await again.poke();
    assert.equal(poke.baseCookie, first.resumption.baseCookie);
    assert.deepEqual([poke.rows, poke.got.filter(({op}) => op !== 'put')], [[], []]);
    for (const {parts, cookie} of [...first.pokes, poke]) {
      assert.deepEqual(
        parts.filter(part => part.desiredQueriesPatches),
        [],
      );
      assert.match(cookie, /^z[0-9a-z]{36}\.z[0-9a-z]{36}$/);
    }
  });

  test('queries added and dropped while away are settled in the first poke', async t => {
    const {connectRaw} = await startStack(t, {sql: MANY_TASKS});
    const [before, after] = [
      ['t1', 't2'],
      ['t2', 't3'],
    ].map(ids => query(zql => zql.tasks.where('id', 'IN', ids)));
    const first = await connectRaw({init: {desiredQueriesPatch: [desire(before, 0)]}});
    await first.got(before);
    await first.close();
    const poke = await (await connectRaw({...first.resumption, queries: [after]})).poke();
    assert.deepEqual(rowChanges(poke), ['del tasks/t1', 'put tasks/t3']);
    assert.deepEqual(poke.got.map(({op, hash}) => `${op} ${hash}`).sort(), [
      `del ${desire(before).hash}`,
      `put ${desire(after).hash}`,
    ]);
  });

  test('a tab may return with an older cookie than the group last had', async t => {
    const {db, connectRaw} = await startStack(t, {sql: MANY_TASKS});
    const tab = await connectRaw({queries: [topHundred]});
    await tab.got(topHundred);
    const old = tab.resumption;
    await db.sql(`update tasks set title = 'edited' where id = 't1'`);
    await tab.poke(poke => rowChanges(poke).length === 1);
    const poke = await (await connectRaw({...old, clientID: 'late', queries: [topHundred]})).poke();
    assert.deepEqual(rowChanges(poke), ['put tasks/t1']);
    assert.ok(poke.cookie > old.baseCookie);
  });

  test('after the disk is lost, one reset keeps pending mutations and failed results, without flicker', async t => {
    const {db, app, engine, connect} = await startStack(t, {sql: `insert into tasks (id) values ('kept'), ('stale')`});
    const client = await connect();
    const tasks = await client.load(allTasks);
    await succeeds(client.mutate('addTask', {id: 'acknowledged'}));

    // The app refuses a mutation, and the client goes away before it can hear of that.
    app.intercept = (_call, answer) => {
      client.proxy.offline();
      return answer();
    };
    const refused = client.mutate('addRefusedTask', {id: 'refused'});
    await until('the refusal to be stored', async () => (await db.sql('table zero_0.mutations')).length > 0);
    app.heal();
    const pending = client.mutate('addTask', {id: 'pending'});
    await db.sql(`delete from tasks where id = 'stale'`);
    await loseDisk(engine);
    assert.equal(refused.outcome, undefined);

    const connection = await client.proxy.online();
    assert.equal((await outcomeOf(refused)).error?.message, 'refused refused');
    await succeeds(pending);
    await shows(tasks, ['acknowledged', 'kept', 'pending']);
    for (const id of ['acknowledged', 'kept', 'pending']) neverFlickered(tasks, id);
    assert.deepEqual(await db.runs(), ['acknowledged', 'pending']);
    assert.deepEqual(client.reloads, []);

    const [reset] = connection.pokes;
    assert.deepEqual(client.proxy.pokes.filter(isReset), [reset]);
    assert.ok(clears(reset.parts[0]));
    assert.doesNotMatch(JSON.stringify(reset.parts[0]), /"put"/);
    assert.ok(reset.cookie > reset.baseCookie);
  });

  test('a tab that is reported closed before its socket ends releases its queries when it does', async t => {
    const {connectRaw} = await startStack(t, {sql: `insert into tasks (id) values ('a')`});
    const staying = await connectRaw({clientGroupID: 'group'});
    const init = {desiredQueriesPatch: [desire(allTasks, 0)]};
    const leaving = await connectRaw({clientGroupID: 'group', clientID: 'leaving', init});
    await staying.got(allTasks);
    staying.send('deleteClients', {clientIDs: ['leaving']});
    await staying.first('deleteClients');
    await leaving.close();
    await staying.poke(({rows}) => rows.some(({op}) => op === 'del'));
  });

  test("an idle client's cookie is advanced, so that it stays within the history", async t => {
    const {db, connectRaw} = await startStack(t, {env: {SYNCLINE_HISTORY_HOURS: '0.005'}});
    const client = await connectRaw({queries: [allTasks]});
    const {cookie} = await client.got(allTasks);
    await db.sql(`insert into labels values ('l', 'unwatched')`);
    const renewal = await client.poke(poke => poke.cookie > cookie);
    assert.deepEqual(renewal.rows, []);
  });

  test('the schema that a client sent once outlives the disk', async t => {
    const {db, engine, connect} = await startStack(t, {sql: `insert into labels values ('l', 'old')`});
    const tables = ({table, string}) => ({labels: table('labels').columns({slug: string()}).primaryKey('slug')});
    const client = await connect({tables});
    const labels = await client.load(allLabels);
    client.proxy.offline();
    await loseDisk(engine);
    const connection = await client.proxy.online();
    await db.sql(`update labels set slug = 'new'`);
    const change = await connection.poke(({rows}) => rows.some(({op}) => op === 'del'));
    assert.deepEqual(change.rows.find(({op}) => op === 'del').id, {slug: 'old'});
    await until('the new row alone', () => JSON.stringify(labels.rows) === '[{"slug":"new"}]');
  });

  test("an altered cookie, or another cluster's, gets a reset with a higher cookie", async t => {
    const [ours, theirs] = await Promise.all([
      startStack(t, {sql: `insert into tasks (id) values ('ours')`}),
      startStack(t),
    ]);
    const cookies = [];
    for (const {connectRaw} of [ours, theirs]) {
      const client = await connectRaw({clientGroupID: 'group', queries: [allTasks]});
      cookies.push((await client.got(allTasks)).cookie);
      await client.close();
    }
    const altered = cookies[0].replace(/.$/, last => (last === '0' ? '1' : '0'));
    for (const baseCookie of [altered, cookies[1]]) {
      const poke = await (await ours.connectRaw({clientGroupID: 'group', baseCookie, queries: [allTasks]})).poke();
      assert.deepEqual(rowChanges(poke), ['clear', 'put tasks/ours']);
      assert.ok(poke.cookie > baseCookie, `${poke.cookie} follows ${baseCookie}`);
    }
  });

  for (const wiped of [false, true]) {
    test(`only a group whose mutation ids went backwards gets ClientNotFound (disk lost: ${wiped})`, async t => {
      const {db, engine, connect} = await startStack(t);
      const clients = [await connect(), await connect(), await connect()];
      const [rewound, intact] = clients;
      const views = await Promise.all(clients.map(client => client.load(allTasks)));
      await succeeds(rewound.mutate('addTask', {id: 'a'}), rewound.mutate('addTask', {id: 'b'}));
      await succeeds(intact.mutate('addTask', {id: 'c'}));

      if (wiped) for (const {proxy} of clients) proxy.offline();
      // What a restore from a backup does.
      await db.sql(`update zero_0.clients set "lastMutationID" = 1; delete from tasks where id = 'b'`);
      if (wiped) {
        await loseDisk(engine);
        for (const {proxy} of clients) await proxy.online();
      }

      await until('the client to be told', () => rewound.reloads.length > 0);
      assert.equal(rewound.proxy.received('error').at(-1).kind, 'ClientNotFound');
      for (const n of [1, 2]) {
        await shows(views[n], ['a', 'c']);
        assert.deepEqual(clients[n].reloads, []);
      }
    });
  }
});
