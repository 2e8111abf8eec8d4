// What a client is sent as rows enter and leave its queries.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {
  SIDE_BY_SIDE,
  allComments,
  allLabels,
  allTasks,
  desire,
  eventually,
  ids,
  myTasks,
  neverFlickered,
  query,
  replay,
  rowChanges,
  shows,
  startStack,
} from '../harness/index.ts';

const holds = (client, rows) => eventually(() => assert.deepEqual(replay(client.proxy.pokes).held, rows));

describe('queries', SIDE_BY_SIDE, () => {
  for (const {name, direction, ranks, far} of [
    {name: 'ascending', direction: 'asc', ranks: [1, 2, 3, 4], far: 9},
    {name: 'descending', direction: 'desc', ranks: [4, 3, 2, 1], far: -9},
    {name: 'with ties', direction: 'asc', ranks: [1, 1, 1, 1], far: 9},
  ]) {
    test(`a limited window refills when a row moves out or is deleted: ${name}`, async t => {
      const rows = ranks.map((rank, n) => `('${'abcd'[n]}', 'p', ${rank})`);
      const {db, connect} = await startStack(t, {
        sql: `insert into projects values ('p', 'P'); insert into tasks (id, project, rank) values ${rows}`,
      });
      const firstTwo = tasks => tasks.orderBy('rank', direction).limit(2);
      const [flat, nested] = [await connect(), await connect()];
      const tasks = await flat.load(query(zql => firstTwo(zql.tasks)));
      const projects = await nested.load(query(zql => zql.projects.related('tasks', firstTwo)));
      for (const [change, expected] of [
        ['select', ['a', 'b']],
        [`update tasks set rank = ${far} where id = 'b'`, ['a', 'c']],
        [`delete from tasks where id = 'a'`, ['c', 'd']],
      ]) {
        await db.sql(change);
        const names = expected.map(id => `tasks/${id}`);
        await holds(flat, names);
        await holds(nested, ['projects/p', ...names]);
        await shows(tasks, expected);
        await eventually(() => assert.deepEqual(ids(projects.rows[0].tasks), expected));
      }
    });
  }

  for (const flip of [false, true]) {
    test(`a row that matches both sides of an or appears once and stays until it matches neither (flip: ${flip})`, async t => {
      const {db, connect} = await startStack(t, {
        sql: `insert into tasks (id, project, owner) values ('a', 'p', 'ada'), ('b', 'q', 'ada'), ('c', 'q', 'ada');
          insert into members values ('p', 'ada')`,
      });
      const client = await connect();
      const view = await client.load(
        query(zql =>
          zql.tasks
            .where(({or, cmp, exists}) =>
              or(
                cmp('owner', 'ada'),
                exists('members', m => m.where('member', 'ada'), {flip}),
              ),
            )
            .limit(2),
        ),
      );
      await shows(view, ['a', 'b']);
      await db.sql(`update tasks set owner = 'bob' where id = 'a'`);
      await client.agrees(view);
      neverFlickered(view, 'a');
      await db.sql('delete from members');
      await shows(view, ['b', 'c']);
      await db.sql(`insert into members values ('p', 'ada')`);
      await shows(view, ['a', 'b']);
      await holds(client, ['members/p/ada', 'tasks/a', 'tasks/b']);
    });
  }

  test('a row stays, and keeps updating, until the last query that returns it is gone', async t => {
    const {db, connect} = await startStack(t, {sql: `insert into tasks (id, owner) values ('a', 'ada'), ('b', 'bob')`});
    const client = await connect();
    const owned = zql => zql.tasks.where('owner', 'ada');
    const views = [];
    for (const each of [allTasks, query(owned), query(owned)]) views.push(await client.load(each, {ttl: 'none'}));
    const expired = () => client.proxy.pokes.flatMap(({got}) => got).filter(({op}) => op === 'del').length;
    for (const n of [0, 1]) {
      views[n].close();
      await eventually(() => assert.equal(expired(), n + 1));
      await db.sql(`update tasks set rank = ${n}`);
      await client.agrees(views[2]);
      await holds(client, ['tasks/a']);
    }
    neverFlickered(views[2], 'a');
    views[2].close();
    await holds(client, []);
  });

  test('a dropped query stays in sync for its TTL, then its rows go', async t => {
    const {db, connectRaw} = await startStack(t, {sql: `insert into tasks (id) values ('brief'), ('lasting')`});
    const [brief, lasting] = ['brief', 'lasting'].map(id => query(zql => zql.tasks.where('id', id)));
    const client = await connectRaw({init: {desiredQueriesPatch: [desire(brief, 1000), desire(lasting, 600_000)]}});
    await client.got(brief);
    await client.got(lasting);
    const droppedAt = performance.now();
    client.send('changeDesiredQueries', {
      desiredQueriesPatch: [brief, lasting].map(each => ({op: 'del', hash: desire(each).hash})),
    });

    const expiry = await client.poke(({got}) => got.some(({op}) => op === 'del'));
    assert.ok(performance.now() - droppedAt >= 900, 'it expired early');
    assert.deepEqual(expiry.got, [{op: 'del', hash: desire(brief).hash}]);
    assert.deepEqual(rowChanges(expiry), ['del tasks/brief']);

    await db.sql(`update tasks set title = 'later'`);
    const update = await client.poke(({rows}) => rows.some(({value}) => value?.title === 'later'));
    assert.deepEqual(rowChanges(update), ['put tasks/lasting']);
  });

  test("comparisons follow the client's rules on first load and on live updates", async t => {
    const insert = batch => `insert into tasks (id, project, title, rank)
      select '${batch}-' || id, '${batch}', title, rank from (values
        ('abc', 'Abc', 1), ('newline', E'a\\nb', 2), ('percent', '100%', null), ('hundred', '1000', 1),
        ('ecole', 'École', 1), ('stop', U&'\\FF61', 1), ('smile', U&'\\+01F600', 1)) as rows (id, title, rank)`;
    const {db, connect} = await startStack(t, {sql: insert('copied')});
    const cases = [
      [tasks => tasks.where('title', 'LIKE', 'a%'), ['newline']],
      [tasks => tasks.where('title', 'LIKE', 'a_b'), ['newline']],
      [tasks => tasks.where('title', 'LIKE', '100\\%'), ['percent']],
      [tasks => tasks.where('title', 'ILIKE', 'é%'), ['ecole']],
      [tasks => tasks.where('title', '>', '\uFF61'), ['smile']],
      [tasks => tasks.orderBy('title', 'desc').limit(2), ['smile', 'stop']],
      [tasks => tasks.where('rank', '!=', 1), ['newline']],
      [tasks => tasks.orderBy('rank', 'asc').limit(1), ['percent']],
      [tasks => tasks.orderBy('rank', 'desc').limit(1), ['newline']],
    ];
    const checks = [];
    for (const [refine, names] of cases) {
      const client = await connect();
      const views = [];
      const expected = ['copied', 'streamed'].map(batch => names.map(name => `${batch}-${name}`));
      for (const batch of ['copied', 'streamed'])
        views.push(await client.load(query(zql => refine(zql.tasks.where('project', batch)))));
      checks.push({client, views, expected});
    }
    await db.sql(insert('streamed'));
    for (const {client, views, expected} of checks) {
      for (const n of [0, 1]) await shows(views[n], expected[n]);
      await holds(
        client,
        expected
          .flat()
          .map(id => `tasks/${id}`)
          .sort(),
      );
    }
  });

  test('truncating two tables and inserting a row reaches the client as one step', async t => {
    const {db, connect} = await startStack(t, {
      sql: `insert into tasks (id) values ('a'), ('b'); insert into comments (id) values ('c')`,
    });
    const client = await connect();
    const [tasks, comments] = [await client.load(allTasks), await client.load(allComments)];
    const before = client.proxy.pokes.length;
    await db.sql(`truncate tasks, comments; insert into tasks (id) values ('new')`);
    await shows(tasks, ['new']);
    await shows(comments, []);
    const steps = client.proxy.pokes
      .slice(before)
      .map(rowChanges)
      .filter(changes => changes.length > 0);
    assert.deepEqual(steps, [['del comments/c', 'del tasks/a', 'del tasks/b', 'put tasks/new']]);
    await db.sql(`insert into comments (id) values ('later')`);
    await shows(comments, ['later']);
  });

  test('a non-member is sent nothing, and membership opens and closes the window', async t => {
    const {db, connect} = await startStack(t, {
      sql: `insert into tasks (id, project) values ('a', 'p'); insert into members values ('p', 'ada')`,
    });
    const gated = query((zql, context) => myTasks.build(zql, context).where('project', 'p'));
    const [ada, bob] = [await connect(), await connect({userID: 'bob'})];
    const [forAda, forBob] = [await ada.load(gated), await bob.load(gated)];
    const labels = await bob.load(allLabels);
    await db.sql(`insert into tasks (id, project) values ('b', 'p'); insert into labels values ('l', 'l')`);
    await shows(forAda, ['a', 'b']);
    await shows(labels, ['l']);
    assert.deepEqual(rowChanges(bob.proxy.pokes), ['put labels/l']);

    await db.sql(`update members set member = 'bob'`);
    await shows(forBob, ['a', 'b']);
    await holds(ada, []);
  });

  test('rows under a permissions subquery or a NOT EXISTS are never sent', async t => {
    const {connect} = await startStack(t, {
      sql: `insert into tasks (id, project) values ('a', 'p'), ('b', 'p'), ('c', 'q');
        insert into members values ('p', 'ada'); insert into comments (id, task) values ('on-b', 'b')`,
    });
    const subquery = (op, table, parent, child, system) => ({
      type: 'correlatedSubquery',
      op,
      related: {system, correlation: {parentField: [parent], childField: [child]}, subquery: {table, alias: table}},
    });
    const conditions = [
      subquery('EXISTS', 'members', 'project', 'project', 'permissions'),
      subquery('NOT EXISTS', 'comments', 'id', 'task', 'client'),
    ];
    const client = await connect();
    await shows(await client.load(query(zql => zql.tasks, {ast: {table: 'tasks', where: {type: 'and', conditions}}})), [
      'a',
    ]);
    assert.deepEqual(rowChanges(client.proxy.pokes), ['put tasks/a']);
  });
});
