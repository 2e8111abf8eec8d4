// Mutations run once and in order, whatever the tabs, the network and the app do.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {
  SIDE_BY_SIDE,
  allTasks,
  eventually,
  neverFlickered,
  outcomeOf,
  rowChanges,
  shows,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';

const storedResults = db => db.column('select "mutationID"::int from zero_0.mutations');

describe('mutations', SIDE_BY_SIDE, () => {
  test('the acknowledgement shares a poke with the row, so the optimistic row never flickers', async t => {
    const {connect} = await startStack(t);
    const client = await connect();
    const tasks = await client.load(allTasks);
    const ids = Array.from({length: 20}, (_, n) => `m${n + 1}`);
    await succeeds(...ids.map(id => client.mutate('addTask', {id})));
    await client.agrees(tasks);
    let acknowledged = 0;
    for (const poke of client.proxy.pokes) {
      const upTo = poke.mutationIDs[client.zero.clientID] ?? acknowledged;
      assert.deepEqual(
        rowChanges(poke),
        ids
          .slice(acknowledged, upTo)
          .map(id => `put tasks/${id}`)
          .sort(),
      );
      acknowledged = upTo;
    }
    assert.equal(acknowledged, ids.length);
    for (const id of ids) neverFlickered(tasks, id);
  });

  test('a refused mutation is rolled back with its reason, and its result is cleaned up', async t => {
    const {db, app, connect} = await startStack(t);
    const client = await connect();
    const tasks = await client.load(allTasks);
    const [refused, next] = [client.mutate('addRefusedTask', {id: 'a'}), client.mutate('addTask', {id: 'b'})];
    assert.deepEqual(await outcomeOf(refused), {
      type: 'error',
      error: {type: 'app', message: 'refused a', details: {id: 'a'}},
    });
    await succeeds(next);
    await shows(tasks, ['b']);

    await until('the result to be withdrawn', () => client.proxy.pokes.some(({results}) => results[0]?.op === 'del'));
    assert.deepEqual(await storedResults(db), []);
    const cleanup = app
      .callsTo('mutate')
      .flatMap(({body}) => body.mutations)
      .find(({name}) => name === '_zero_cleanupResults');
    const {clientID, clientGroupID} = client.zero;
    assert.deepEqual(cleanup.args, [{type: 'single', clientGroupID: await clientGroupID, clientID, upToMutationID: 1}]);
  });

  test('deleting a client is acknowledged, and removes its results but not its mutation id', async t => {
    const {db, connectRaw} = await startStack(t);
    const tab = await connectRaw({clientGroupID: 'group'});
    await tab.poke();
    await db.sql(`insert into zero_0.clients values ('group', 'gone', 1);
      insert into zero_0.mutations values ('group', 'gone', 1, '{"error": "app"}')`);
    await tab.poke(({results}) => results.length > 0);
    tab.send('deleteClients', {clientIDs: ['gone']});
    assert.deepEqual((await tab.first('deleteClients')).clientIDs, ['gone']);
    await eventually(async () => assert.deepEqual(await storedResults(db), []));
    assert.deepEqual(await db.column('select "clientID" from zero_0.clients'), ['gone']);
  });

  // The stock client reports a mutation as a success if its id arrives while it is still acting on `connected`.
  test("a result for a connecting client's own mutation waits until that client is heard from", async t => {
    const {db, connectRaw} = await startStack(t);
    await db.sql(`insert into zero_0.clients values ('group', 'tab', 1);
      insert into zero_0.mutations values ('group', 'tab', 1, '{"error": "app"}')`);
    const sibling = await connectRaw({clientGroupID: 'group'});
    await sibling.poke(({results}) => results.length > 0);
    const tab = await connectRaw({clientGroupID: 'group', clientID: 'tab'});
    const {timestamp} = await tab.first('connected');
    await tab.poke(({results}) => results.length > 0);
    // This one stays silent. A slow machine only makes the gap longer.
    assert.ok(Date.now() - timestamp > 3000);
  });

  test("two tabs push one client's mutations, and each runs once", async t => {
    const {db, connectRaw} = await startStack(t);
    const tabs = [await connectRaw({clientGroupID: 'group'}), await connectRaw({clientGroupID: 'group'})];
    for (const tab of tabs) await tab.poke();
    const {clientID} = tabs[0].parameters;
    for (const batch of [[1, 2], [2, 3], [4]]) for (const tab of tabs) tab.push(batch, clientID);
    for (const tab of tabs) await tab.poke(({mutationIDs}) => mutationIDs[clientID] === 4);
    assert.deepEqual(await db.runs(), ['m1', 'm2', 'm3', 'm4']);
    for (const tab of tabs) assert.deepEqual(tab.received('error'), []);
  });

  test('a mutation that the app committed but whose reply was lost does not run again', async t => {
    const {db, app, connect} = await startStack(t);
    const client = await connect();
    const tasks = await client.load(allTasks);
    app.intercept = async (_call, answer) => {
      app.heal();
      await answer();
      return 'drop';
    };
    await succeeds(client.mutate('addTask', {id: 'a'}));
    await succeeds(client.mutate('addTask', {id: 'b'}));
    assert.deepEqual(await db.runs(), ['a', 'b']);
    neverFlickered(tasks, 'a');
  });

  test('a gap in the ids is reported, and nothing past it runs', async t => {
    const {db, connectRaw} = await startStack(t);
    const client = await connectRaw();
    await client.poke();
    client.push([1]);
    client.push([3]);
    const {kind, reason, mutationIDs} = await client.first('error');
    assert.deepEqual([kind, reason], ['PushFailed', 'oooMutation']);
    assert.deepEqual(mutationIDs, [{clientID: client.parameters.clientID, id: 3}]);
    assert.deepEqual(await db.runs(), ['m1']);
  });

  test('an 11 MB mutation closes the socket with 1009, which ends the loop of resending it', async t => {
    const {db, connect} = await startStack(t);
    const client = await connect();
    await client.load(allTasks);
    client.mutate('addTask', {id: 'huge', title: 'x'.repeat(11 << 20)});
    assert.equal(await client.proxy.connections[0].closeCode(), 1009);
    await until('the client to give up its group', () => client.reloads.length > 0);
    await succeeds((await connect()).mutate('addTask', {id: 'large', title: 'x'.repeat(9 << 20)}));
    assert.deepEqual(await db.runs(), ['large']);
  });

  test('legacy CRUD mutators are refused, and custom mutators are named', async t => {
    const {db, connect} = await startStack(t);
    const client = await connect({legacy: {enableLegacyMutators: true}, mutators: undefined});
    await client.load(allTasks);
    await client.zero.mutate.tasks.insert({id: 'a'});
    await client.reaches('error');
    const [{kind, message}] = client.proxy.received('error');
    assert.equal(kind, 'InvalidPush');
    assert.match(message, /custom mutators|defineMutator/i);
    assert.deepEqual(await db.sql('table tasks'), []);
  });
});
