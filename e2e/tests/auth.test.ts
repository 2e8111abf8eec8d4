// The app's /query endpoint decides who may read what, at every connect and on a timer.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {
  SIDE_BY_SIDE,
  allTasks,
  eventually,
  query,
  replay,
  rowChanges,
  shows,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';

const sql = `insert into tasks (id, owner) values ('of-ada', 'ada'), ('of-bob', 'bob')`;
const owned = query((zql, {userID}) => zql.tasks.where('owner', userID));
const EVERY_SECOND = {ZERO_AUTH_REVALIDATE_INTERVAL_SECONDS: '1', ZERO_AUTH_RETRANSFORM_INTERVAL_SECONDS: '1'};

describe('authentication', SIDE_BY_SIDE, () => {
  test('a connection that the app refuses is sent nothing, even if it has no queries', async t => {
    const {app, connect} = await startStack(t, {sql});
    const client = await connect({auth: 'forged'});
    assert.equal((await client.reaches('needs-auth')).reason.status, 401);
    assert.deepEqual(client.proxy.pokes, []);
    await client.zero.connection.connect({auth: app.signIn('ada')});
    await shows(client.watch(owned), ['of-ada']);
  });

  test('a refreshed token goes on every later call, with no reconnect', async t => {
    const {app, connect} = await startStack(t, {sql});
    const client = await connect();
    await client.load(owned);
    const fresh = app.signIn('ada');
    await client.zero.connection.connect({auth: fresh});
    const isFresh = call => call.headers.authorization === `Bearer ${fresh}`;
    await until('the queries to be checked with the new token', () =>
      app.calls.some(call => isFresh(call) && call.body[1].length > 0),
    );
    app.revoke(client.auth);

    await succeeds(client.mutate('addTask', {id: 'new'}));
    await shows(client.watch(allTasks), ['new', 'of-ada', 'of-bob']);
    assert.ok(app.calls.slice(app.calls.findIndex(isFresh)).every(isFresh));
    assert.equal(client.proxy.connections.length, 1);
  });

  test('a client that wakes with an expired token signs in, and each queued mutation runs once', async t => {
    const {db, app, connect} = await startStack(t);
    const client = await connect();
    const tasks = await client.load(allTasks);
    client.proxy.offline();
    await client.reaches('connecting');
    for (const id of ['a', 'b', 'c']) await client.mutate('addTask', {id}).applied;
    app.revoke(client.auth);
    await client.proxy.online();
    await client.reaches('needs-auth');
    assert.deepEqual(await db.runs(), []);

    await client.zero.connection.connect({auth: app.signIn('ada')});
    await succeeds(client.mutate('addTask', {id: 'd'}));
    assert.deepEqual(await db.runs(), ['a', 'b', 'c', 'd']);
    await client.agrees(tasks);
  });

  test('a 403 from /mutate asks for a sign-in, after which the mutation runs', async t => {
    const {db, app, connect} = await startStack(t);
    const client = await connect();
    await client.load(allTasks);
    app.intercept = (call, answer) => (call.endpoint === 'mutate' ? {status: 403, body: 'no'} : answer());
    client.mutate('addTask', {id: 'a'});
    assert.deepEqual((await client.reaches('needs-auth')).reason, {type: 'mutate', status: 403, body: 'no'});
    app.heal();
    await client.zero.connection.connect({auth: app.signIn('ada')});
    await eventually(async () => assert.deepEqual(await db.runs(), ['a']));
  });

  test('an open connection is closed once its token is revoked, but not while the app is merely down', async t => {
    const {db, app, connect} = await startStack(t, {sql, env: EVERY_SECOND});
    const client = await connect();
    const tasks = await client.load(owned);
    let failed = 0;
    app.intercept = () => ({status: 500, body: `failure ${++failed}`});
    await until('checks to fail', () => failed > 4);
    await db.sql(`insert into tasks (id, owner) values ('while-down', 'ada')`);
    await shows(tasks, ['of-ada', 'while-down']);

    app.revoke(client.auth);
    app.heal();
    await client.reaches('needs-auth');
    assert.equal(client.proxy.connections.length, 1);
  });

  test('a client whose queries make the routine check fail is not kept on unchecked', async t => {
    const {app, connectRaw} = await startStack(t, {sql, env: EVERY_SECOND});
    const client = await connectRaw({queries: [owned]});
    await client.got(owned);
    app.intercept = (call, answer) => (call.body[1].length > 0 ? {status: 413, body: 'too large'} : answer());
    assert.equal((await client.first('error')).kind, 'Rehome');
  });

  for (const when of ['on a timer', 'on reconnect']) {
    test(`rows that the app no longer allows are withdrawn ${when}`, async t => {
      const {db, connect} = await startStack(t, {sql, env: when === 'on a timer' ? EVERY_SECOND : {}});
      let isAdmin = true;
      const client = await connect();
      const tasks = await client.load(
        query(allTasks.build, (zql, context) => (isAdmin ? zql.tasks : owned.build(zql, context))),
      );
      await shows(tasks, ['of-ada', 'of-bob']);
      if (when === 'on reconnect') {
        client.proxy.offline();
        await db.sql(`insert into tasks (id, owner) values ('never-seen', 'bob')`);
      }
      isAdmin = false;
      if (when === 'on reconnect') await client.proxy.online();
      await shows(tasks, ['of-ada']);
      assert.deepEqual(rowChanges(client.proxy.pokes), ['del tasks/of-bob', 'put tasks/of-ada', 'put tasks/of-bob']);
    });
  }

  test("a token of one user with another's id is refused", async t => {
    const {app, connectRaw} = await startStack(t, {sql});
    const client = await connectRaw({userID: 'ada', auth: app.signIn('bob'), queries: [owned]});
    assert.equal((await client.first('error')).kind, 'Unauthorized');
    assert.deepEqual(client.pokes, []);
  });

  test("a second user who presents a group's id is refused, and the group is undisturbed", async t => {
    const {db, connectRaw} = await startStack(t, {sql});
    const ada = await connectRaw({queries: [owned]});
    await ada.got(owned);
    for (const borrowed of [{clientGroupID: ada.parameters.clientGroupID}, ada.resumption]) {
      const bob = await connectRaw({...borrowed, userID: 'bob', queries: [owned]});
      assert.equal((await bob.first('error')).kind, 'Unauthorized');
      assert.deepEqual(bob.pokes, []);
    }
    await db.sql(`insert into tasks (id, owner) values ('later', 'ada')`);
    await eventually(() => assert.deepEqual(replay(ada.pokes).held, ['tasks/later', 'tasks/of-ada']));
    assert.equal(ada.closed, undefined);
  });

  test("another user's cookie reveals nothing of what that user held", async t => {
    const {engine, connectRaw} = await startStack(t, {sql});
    const ada = await connectRaw({queries: [owned]});
    await ada.got(owned);
    await ada.close();
    await engine.restart();
    const bob = await connectRaw({...ada.resumption, userID: 'bob', queries: [owned]});
    await until('an answer', () => bob.closed || bob.pokes.length > 0);
    assert.doesNotMatch(JSON.stringify(bob.down), /of-ada/);
  });
});
