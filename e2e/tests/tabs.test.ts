// Tabs of one client group, in Chromium. They share a store in IndexedDB, and each has its own socket.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {startProfile} from '../harness/browser.ts';
import {allLabels, allTasks, eventually, neverFlickered, replay, rowChanges, startStack} from '../harness/index.ts';
import {recordIsStored} from '../harness/records.ts';

const sql = `insert into tasks (id) values ('task'); insert into labels values ('label', 'label')`;

const pokesFor = (proxy, {clientID}) =>
  proxy.connections.filter(({parameters}) => parameters.clientID === clientID).flatMap(({pokes}) => pokes);

describe('tabs', () => {
  test("each gets the union of the group's queries, and a reloaded one only what changed", async t => {
    const stack = await startStack(t, {sql});
    const {proxy, openTab} = await startProfile(t, stack);
    const first = await openTab(allTasks);
    await first.shows(allTasks, ['task']);
    await first.persisted('e/tasks/task');
    const second = await openTab(allLabels);
    assert.equal(second.clientGroupID, first.clientGroupID);
    await second.shows(allLabels, ['label']);
    await eventually(() => assert.deepEqual(replay(pokesFor(proxy, first)).held, ['labels/label', 'tasks/task']));

    await second.call('mutate', 'addTask', {id: 'from-second'});
    await first.shows(allTasks, ['from-second', 'task']);
    await eventually(async () => assert.deepEqual(await second.call('outcomes'), ['success']));
    await stack.db.sql(`insert into labels values ('marker', 'marker')`);
    await first.persisted('e/labels/marker');

    proxy.offline();
    await stack.db.sql(`insert into tasks (id) values ('while-away')`);
    await first.load(allTasks);
    await first.shows(allTasks, ['from-second', 'task'], {complete: false});
    await proxy.online();
    await first.shows(allTasks, ['from-second', 'task', 'while-away']);
    assert.deepEqual(rowChanges(pokesFor(proxy, first)), ['put tasks/while-away']);
    assert.deepEqual(await stack.db.runs(), ['from-second']);
  });

  test("an offline tab's queries are kept across a restart, and its mutation runs once", async t => {
    const stack = await startStack(t, {sql});
    const {proxy, openTab} = await startProfile(t, stack);
    const online = await openTab(allTasks);
    await online.shows(allTasks, ['task']);
    const offline = await openTab(allLabels);
    await offline.shows(allLabels, ['label']);
    await eventually(() => assert.ok(replay(pokesFor(proxy, online)).held.includes('labels/label')));

    proxy.offline(offline.clientID, {refuse: true});
    await offline.call('mutate', 'addTask', {id: 'made-offline'});
    await recordIsStored(stack.engine, proxy);
    await stack.engine.restart('SIGKILL');
    await stack.db.sql(`insert into labels values ('new', 'new')`);
    // With no socket of its own, the tab can get this only by adopting the other tab's snapshot.
    await offline.shows(allLabels, ['label', 'new'], {complete: false});

    await proxy.online(offline.clientID);
    await stack.db.sql(`insert into labels values ('newer', 'newer')`);
    await offline.shows(allLabels, ['label', 'new', 'newer']);
    await online.shows(allTasks, ['made-offline', 'task']);
    neverFlickered(await offline.view(allLabels), 'label');
    assert.deepEqual(await stack.db.runs(), ['made-offline']);
    for (const tab of [online, offline]) assert.deepEqual(await tab.call('reloads'), []);
  });

  test('both tabs recover when the disk is lost while one is offline', async t => {
    const stack = await startStack(t, {sql});
    const {proxy, openTab} = await startProfile(t, stack);
    const tabs = [await openTab(allTasks), await openTab(allLabels)];
    await tabs[0].shows(allTasks, ['task']);
    await tabs[1].shows(allLabels, ['label']);

    proxy.offline(tabs[1].clientID);
    await stack.engine.stop();
    stack.engine.wipe();
    await stack.db.sql(`insert into tasks (id) values ('new'); insert into labels values ('new', 'new')`);
    await stack.engine.start();
    await tabs[0].shows(allTasks, ['new', 'task']);
    await proxy.online(tabs[1].clientID);
    await tabs[1].shows(allLabels, ['label', 'new']);
    await tabs[0].shows(allTasks, ['new', 'task']);
    for (const tab of tabs) assert.deepEqual(await tab.call('reloads'), []);
  });

  test("a closed tab's queries end after their TTL", async t => {
    const stack = await startStack(t, {sql});
    const {proxy, openTab} = await startProfile(t, stack);
    const [staying, leaving] = [await openTab(allTasks), await openTab()];
    await leaving.call('watch', allLabels.name, {ttl: '1s'});
    const held = () => replay(pokesFor(proxy, staying)).held;
    await eventually(() => assert.deepEqual(held(), ['labels/label', 'tasks/task']));
    await leaving.page.close();
    await eventually(() => assert.deepEqual(held(), ['tasks/task']));
  });
});
