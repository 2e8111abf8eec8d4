// The handshake, and frames and ASTs that no sound client or app would send.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {
  RAW_SCHEMA,
  RawClient,
  SIDE_BY_SIDE,
  allTasks,
  desire,
  eventually,
  query,
  replay,
  shows,
  startStack,
  until,
} from '../harness/index.ts';

const sql = `insert into tasks (id) values ('a')`;

describe('the protocol', SIDE_BY_SIDE, () => {
  test('versions 49 to 53 are served with text frames, and others are refused', async t => {
    const {connectRaw} = await startStack(t, {sql});
    for (const version of [49, 50, 51, 52, 53]) {
      const client = await connectRaw({version, queries: [allTasks]});
      await client.got(allTasks);
      assert.deepEqual(replay(client.pokes).held, ['tasks/a']);
      assert.equal(client.down[0][0], 'connected');
      assert.equal(client.down[0][1].wsid, client.parameters.wsid);
      assert.equal(client.binaryFrames, 0);
    }
    for (const version of [48, 54]) {
      const {kind, origin} = await (await connectRaw({version})).first('error');
      assert.deepEqual([kind, origin], ['VersionNotSupported', 'zeroCache']);
    }
  });

  test('a handshake with an 8 KB protocol header and cookies is accepted, also under a base path', async t => {
    const {app, engine} = await startStack(t, {sql});
    const client = await RawClient.connect(t, `${engine.url}/any-base`, {
      userID: 'ada',
      auth: app.signIn('ada'),
      queries: [allTasks],
      init: {padding: 'x'.repeat(5700)},
      headers: {Cookie: `session=${'c'.repeat(6000)}`},
    });
    assert.ok(client.protocol.length > 8000);
    await client.got(allTasks);
  });

  test('initConnection may come as a frame, and no poke comes before it', async t => {
    const {connect, connectRaw} = await startStack(t, {sql});
    const raw = await connectRaw({init: null});
    raw.send('ping', {});
    await raw.first('pong');
    assert.deepEqual(raw.received('pokeStart'), []);
    raw.send('initConnection', {desiredQueriesPatch: [desire(allTasks)], clientSchema: RAW_SCHEMA});
    await raw.got(allTasks);

    const stock = await connect({maxHeaderLength: 200});
    await shows(stock.watch(allTasks), ['a']);
    assert.equal(stock.proxy.connections[0].up[0][0], 'initConnection');
  });

  test("a client's second socket replaces its first", async t => {
    const {connectRaw} = await startStack(t, {sql});
    const first = await connectRaw({queries: [allTasks]});
    await first.got(allTasks);
    const second = await connectRaw({...first.resumption, queries: [allTasks]});
    await first.closeCode();
    await second.poke();
    assert.equal(second.closed, undefined);
  });

  test('a malformed frame closes that connection alone, with its cause', async t => {
    const {db, connect, connectRaw} = await startStack(t, {sql});
    const bystander = await connect();
    const tasks = await bystander.load(allTasks);
    const push = {clientGroupID: 'another', mutations: [], pushVersion: 1, requestID: 'r', timestamp: 1};
    for (const [frame, kind] of [
      ['not json', 'InvalidMessage'],
      ['', 'InvalidMessage'],
      ['{"type": "ping"}', 'InvalidMessage'],
      ['['.repeat(100_000), 'InvalidMessage'],
      ['["changeDesiredQueries", {"desiredQueriesPatch": 7}]', 'InvalidMessage'],
      ['["changeDesiredQueries", {"desiredQueriesPatch": [{"op": "put"}]}]', 'InvalidMessage'],
      ['["push", {"mutations": null}]', 'InvalidMessage'],
      [JSON.stringify(['push', push]), 'InvalidPush'],
    ]) {
      const client = await connectRaw();
      await client.poke();
      client.socket.send(frame);
      const error = await client.first('error');
      assert.deepEqual([error.kind, error.origin], [kind, 'zeroCache'], frame.slice(0, 80));
      assert.notEqual(error.message, '');
      await client.closeCode();
    }
    await db.sql(`insert into tasks (id) values ('b')`);
    await shows(tasks, ['a', 'b']);
    assert.equal(bystander.proxy.connections.length, 1);
  });

  test('an error never follows on the heels of `connected`, which would stop a stock client for good', async t => {
    const {connectRaw} = await startStack(t, {sql});
    const client = await connectRaw({auth: 'forged'});
    await client.first('error');
    // Only a machine slow enough to greet before the app answers sends both, and then far apart.
    const greeting = client.down.find(([kind]) => kind === 'connected');
    assert.ok(!greeting || Date.now() - greeting[1].timestamp > 900);
  });

  test('unknown message types and fields are ignored', async t => {
    const {connectRaw} = await startStack(t, {sql});
    const client = await connectRaw();
    client.send('fromTheFuture', {});
    client.send('changeDesiredQueries', {desiredQueriesPatch: [{...desire(allTasks), novel: 1}], novel: 2});
    await client.got(allTasks);
  });

  test('a malformed AST fails that query alone, with its cause', async t => {
    const {db, connect} = await startStack(t, {sql});
    const client = await connect();
    const tasks = await client.load(allTasks);
    const compare = (name, op, value) => ({
      type: 'simple',
      op,
      left: {type: 'column', name},
      right: {type: 'literal', value},
    });
    const related = (parentField, childField) => [
      {correlation: {parentField, childField}, subquery: {table: 'comments', alias: 'c'}},
    ];
    let deep = compare('id', '=', 'a');
    for (let n = 0; n < 1500; n++) deep = {type: n % 2 ? 'and' : 'or', conditions: [deep, compare('id', '=', 'b')]};
    for (const [ast, cause] of [
      [{table: 'nowhere'}, /nowhere/],
      [{table: 'tasks', where: compare('nothing', '=', 1)}, /nothing/],
      [{table: 'tasks', where: compare('title', 'SOUNDS LIKE', 'a')}, /SOUNDS LIKE/],
      [{table: 'tasks', where: compare('title', 'LIKE', 'a\\')}, /backslash|escape/i],
      [{table: 'tasks', orderBy: [['rank', 'sideways']]}, /sideways/],
      [{table: 'tasks', limit: -1}, /limit|-1/],
      [{table: 'tasks', having: 1}, /having/],
      [{table: 'tasks', related: related(['id', 'owner'], ['task'])}, /correlat|field|column/i],
      [{table: 'tasks', where: deep}, /deep|depth|nest|recursion/i],
      ['tasks', /./],
    ]) {
      const view = client.watch(query(zql => zql.labels, {ast}));
      await until(`the query to fail with ${cause}`, () => view.type === 'error');
      assert.match(view.error.message, cause);
    }
    await db.sql(`insert into tasks (id) values ('b')`);
    await shows(tasks, ['a', 'b']);
    assert.equal(client.proxy.connections.length, 1);
  });

  test("a client's own AST is never run, and named queries are offered in its place", async t => {
    const {connect} = await startStack(t, {sql});
    const client = await connect({legacy: {enableLegacyQueries: true}});
    client.zero.query.tasks.materialize();
    await eventually(() => assert.equal(client.proxy.received('error')[0]?.kind, 'InvalidMessage'));
    assert.match(client.proxy.received('error')[0].message, /named quer|synced quer|defineQuer/i);
    assert.deepEqual(replay(client.proxy.pokes).held, []);
  });
});
