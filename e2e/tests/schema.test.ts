// A client's schema against the database's.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {SIDE_BY_SIDE, allLabels, allTasks, query, rowChanges, shows, startStack, until} from '../harness/index.ts';

async function refusal(client) {
  const reason = await until('onUpdateNeeded', () => client.reloads[0]);
  assert.equal(reason.type, 'SchemaVersionNotSupported');
  return reason.message;
}

describe('client schemas', SIDE_BY_SIDE, () => {
  test('every mismatch is named, to the client and to the owner, and other clients carry on', async t => {
    const {db, engine, connect} = await startStack(t);
    const tasks = await (await connect()).load(allTasks);
    const tables = ({table, string, boolean}) => ({
      invoices: table('invoices').columns({id: string()}).primaryKey('id'),
      labels: table('labels').columns({id: string(), colour: string(), slug: boolean()}).primaryKey('id'),
    });
    const client = await connect({tables});
    const message = await refusal(client);
    for (const name of ['invoices', 'colour', 'slug']) assert.match(message, new RegExp(name));
    assert.deepEqual(client.proxy.pokes, []);
    await until('the log to name the missing table', () => engine.log.includes('invoices'));
    await db.sql(`insert into tasks (id) values ('a')`);
    await shows(tasks, ['a']);
  });

  test('dropping a column stops only the clients that name it', async t => {
    const {db, connect} = await startStack(t, {
      sql: `alter table labels add colour text; insert into labels values ('a', 'a', 'red')`,
    });
    const tables = ({table, string}) => ({
      labels: table('labels').columns({id: string(), colour: string()}).primaryKey('id'),
    });
    const [old, compatible] = [await connect({tables}), await connect()];
    await shows(old.watch(allLabels), ['a']);
    const labels = await compatible.load(allLabels);
    await db.sql(`alter table labels drop colour; insert into labels values ('b', 'b')`);
    assert.match(await refusal(old), /colour/);
    await shows(labels, ['a', 'b']);
    assert.deepEqual(rowChanges(compatible.proxy.pokes), ['put labels/a', 'put labels/b']);
    assert.equal(compatible.proxy.connections.length, 1);
  });

  test('a client deployed right after its migration is not refused', async t => {
    const {db, connect} = await startStack(t, {sql: `insert into labels values ('a', 'a')`});
    await db.sql(`alter table labels add colour text default 'red'`);
    const tables = ({table, string}) => ({
      labels: table('labels').columns({id: string(), colour: string()}).primaryKey('id'),
    });
    const client = await connect({tables});
    assert.deepEqual((await client.load(allLabels)).rows, [{id: 'a', colour: 'red'}]);
    assert.deepEqual(client.reloads, []);
  });

  test("only the tables and columns in the client's schema are sent", async t => {
    const {connectRaw} = await startStack(t, {
      sql: `insert into tasks (id, title, owner) values ('a', 'A', 'ada'); insert into users values ('ada', 'Ada')`,
    });
    const withOwner = query(zql => zql.tasks.related('ownedBy'));
    const client = await connectRaw({queries: [withOwner]});
    await client.got(withOwner);
    assert.deepEqual(
      client.pokes.flatMap(({rows}) => rows),
      [{op: 'put', tableName: 'tasks', value: {id: 'a', title: 'A'}}],
    );
  });

  test("rows are identified by the client's key, whichever unique column changes while it is away", async t => {
    const {db, connect} = await startStack(t, {sql: `insert into labels values ('a', 'old')`});
    const tables = ({table, string}) => ({
      labels: table('labels').columns({id: string(), slug: string()}).primaryKey('slug'),
    });
    const clients = [await connect(), await connect({tables})];
    const views = await Promise.all(clients.map(client => client.load(allLabels)));
    for (const {proxy} of clients) proxy.offline();
    await db.sql(`update labels set slug = 'new'`);
    for (const {proxy} of clients) await proxy.online();
    for (const n of [0, 1]) await clients[n].agrees(views[n]);
    const deletes = ({proxy}) =>
      proxy.pokes
        .flatMap(({rows}) => rows)
        .filter(({op}) => op === 'del')
        .map(({id}) => id);
    assert.deepEqual(clients.map(deletes), [[], [{slug: 'old'}]]);
  });
});
