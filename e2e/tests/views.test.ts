// Postgres views, which the stock client reads as tables.
import assert from 'node:assert/strict';
import {readFileSync} from 'node:fs';
import {stripTypeScriptTypes} from 'node:module';
import {describe, test} from 'node:test';
import * as zero from '@rocicorp/zero';
import {App} from '../harness/app.ts';
import {launchChromium} from '../harness/browser.ts';
import {startCluster} from '../harness/cluster.ts';
import {MARKUP, Person} from '../harness/dashboard.ts';
import {
  ADMIN_PASSWORD,
  SECRET,
  SIDE_BY_SIDE,
  allTasks,
  eventually,
  query,
  rowChanges,
  shows,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';
import {sharedPostgres} from '../harness/postgres.ts';
import {follow, read, readHistory} from '../harness/reads.ts';
import {startService} from '../harness/service.ts';
import {terminal} from '../harness/terminal.ts';

const {createBuilder, createSchema, number, relationships, string, table} = zero;

const sql = `
  insert into projects (id, name) values ('p', 'Plans'), ('q', 'Quests'), ('r', 'Rest');
  insert into tasks (id, project, done) values ('a', 'p', false), ('b', 'p', true), ('c', 'q', false);
  create view workload as
    select project as id, count(*) as total, count(*) filter (where not done) as open
    from tasks where project is not null group by project;`;
const env = {SYNCLINE_VIEWS: 'workload'};

const counts = (name, ...columns) =>
  table(name)
    .columns({id: string(), ...Object.fromEntries(columns.map(column => [column, number().optional()]))})
    .primaryKey('id');
const projects = table('projects').columns({id: string(), name: string()}).primaryKey('id');
const workload = counts('workload', 'total', 'open');
const byID = destSchema => ({sourceField: ['id'], destField: ['id'], destSchema});
const WORKLOAD = {
  tables: [projects, workload],
  relationships: [
    relationships(projects, ({many}) => ({workload: many(byID(workload))})),
    relationships(workload, ({many}) => ({projects: many(byID(projects))})),
  ],
};
const allWorkload = query(zql => zql.workload);

/** Adds tables and relationships to the app's schema. Returns the options of a client that has them too. */
function declare({app, db}, {tables, relationships = []}) {
  const added = createSchema({tables, relationships});
  const schema = {
    ...app.schema,
    tables: {...app.schema.tables, ...added.tables},
    relationships: {...app.schema.relationships, ...added.relationships},
  };
  Object.assign(app, {schema, zql: createBuilder(schema), provider: app.release.adapter.zeroNodePg(schema, db.pool)});
  return {legacy: schema};
}

async function failure(view) {
  await until('the query to fail', () => view.type === 'error');
  return view.error.message;
}

const inState = (node, name, state) =>
  eventually(async () => {
    const view = (await node.status()).replication.views.find(view => view.name === name);
    assert.equal(view?.state, state, JSON.stringify(view));
    return view;
  });

describe('views', SIDE_BY_SIDE, () => {
  test('one is filtered, ordered, joined and in EXISTS, on workers, by socket, HTTP and history', async t => {
    const cluster = await startCluster(t, {sql, env});
    const {db, app, coordinator, workers} = cluster;
    const [client, token] = [await cluster.connect(workers[0], declare(cluster, WORKLOAD)), app.signIn('ada')];
    const busiest = query(zql => zql.workload.where('open', '>', 0).orderBy('total', 'desc').limit(2));
    const queries = [
      busiest,
      query(zql => zql.workload.related('projects')),
      query(zql => zql.projects.related('workload')),
      query(zql => zql.projects.whereExists('workload', load => load.where('total', '>', 1))),
    ];
    const views = await Promise.all(queries.map(it => client.load(it)));
    assert.deepEqual(views[0].rows, [
      {id: 'p', total: 2, open: 1},
      {id: 'q', total: 1, open: 1},
    ]);
    const stream = follow(t, () => workers[1].url, busiest, token);
    const past = [];
    for (const step of [
      `insert into tasks (id, project, done) select 'r' || n, 'r', false from generate_series(1, 3) n`,
      `update tasks set project = 'q' where id = 'a'`,
      () => coordinator.restart('SIGKILL'),
      `delete from tasks where project = 'r'`,
      `truncate tasks; insert into tasks (id, project, done) values ('z', 'r', false)`,
    ]) {
      await (typeof step === 'string' ? db.sql(step) : step());
      await client.agrees(...views);
      await stream.reaches(views[0].rows.map(({id}) => id));
      const reply = await eventually(async () => {
        const reply = await read(workers[1].url, busiest, token);
        assert.deepEqual(reply.body, views[0].rows);
        return reply;
      });
      past.push(reply);
    }
    for (const {body, version} of past) {
      const asOf = await readHistory(workers[0].url, {kind: 'query', query: {name: busiest.name, token}, at: version});
      assert.deepEqual(asOf.body.rows, body);
    }
    const row = await readHistory(workers[0].url, {kind: 'row', table: 'workload', key: 'r'});
    assert.deepEqual(row.body.rows, [{id: 'r', total: 1, open: 1}]);
    assert.deepEqual(client.reloads, []);
  });

  test('one changes in the poke of its transaction, with the acknowledgement, and a restart sends nothing', async t => {
    const stack = await startStack(t, {sql, env});
    const client = await stack.connect(declare(stack, WORKLOAD));
    const views = [await client.load(allTasks), await client.load(allWorkload)];
    const before = client.proxy.pokes.length;
    await succeeds(client.mutate('addTask', {id: 'd', project: 'q', done: false}));
    await stack.engine.restart('SIGKILL');
    await stack.db.sql(`update tasks set project = 'r' where id = 'b'`);
    await client.agrees(...views);

    const pokes = client.proxy.pokes.slice(before).filter(({rows}) => rows.length > 0);
    assert.deepEqual(pokes.map(rowChanges), [
      ['put tasks/d', 'put workload/q'],
      ['put tasks/b', 'put workload/p', 'put workload/r'],
    ]);
    assert.deepEqual(Object.values(pokes[0].mutationIDs), [1]);
  });

  test('one follows a new definition and migrations, and never disagrees with its table', async t => {
    const stack = await startStack(t, {sql, env});
    const client = await stack.connect(declare(stack, WORKLOAD));
    const views = [await client.load(allTasks), await client.load(allWorkload)];
    const define = open => `view workload as select project as id, count(*) as total, ${open} as open
      from tasks where project is not null group by project`;
    for (const [n, migration] of [
      `create or replace ${define('count(done)')}`,
      `alter table tasks add note text default 'none'`,
      `alter table tasks add luck float8 default random()`,
      `alter table tasks drop constraint tasks_pkey, add serial serial primary key, add unique (id)`,
      `drop view workload; alter table tasks alter project type text using project || '2';
        create ${define('count(*) filter (where done)')}`,
      `create view finished as select * from tasks where done; create or replace view workload as
        select t.project as id, count(*) as total, count(f.id) as open
        from tasks t left join finished f on f.id = t.id where t.project is not null group by t.project`,
      `alter table tasks rename luck to chance; alter view finished rename to closed`,
    ].entries()) {
      await stack.db.sql(`${migration}; insert into tasks (id, project, done) values ('m${n}', 'p', true)`);
      await client.agrees(...views);
    }

    const held = {tasks: new Map(), workload: new Map()};
    for (const {rows} of client.proxy.pokes) {
      for (const {op, tableName, value, id} of rows.filter(({op}) => op !== 'clear')) {
        if (op === 'put') held[tableName].set(value.id, value);
        else held[tableName].delete(id.id);
      }
      const total = [...held.workload.values()].reduce((sum, {total}) => sum + total, 0);
      if (held.workload.size > 0) assert.equal(total, held.tasks.size);
    }
    assert.deepEqual([client.reloads, client.proxy.connections.length], [[], 1]);
  });

  test('its tables need not leave, and a credential stays one under another name', async t => {
    const stack = await startStack(t, {
      sql: `${sql}
        alter table users add password_hash text;
        insert into users values ('ada', 'Ada', '${SECRET}-hash');
        create view inner_logins as select id, name, password_hash as proof from users;
        create view logins as select id, name, 'is ' || proof as hint from inner_logins;
        create schema private;
        create table private.salaries (id text primary key, team text not null, amount integer not null);
        insert into private.salaries values ('ada', 'core', 70), ('bob', 'core', 50);
        create view payroll as select team as id, sum(amount) as total from private.salaries group by team;`,
      env: {SYNCLINE_VIEWS: '["workload", "logins", "payroll"]'},
    });
    const {app, db, engine} = stack;
    const logins = table('logins').columns({id: string(), name: string(), hint: string()}).primaryKey('id');
    const options = declare(stack, {tables: [workload, logins, counts('payroll', 'total')]});
    const [allLogins, payroll] = [query(zql => zql.logins), query(zql => zql.payroll)];
    const get = it => read(engine.url, it, app.signIn('ada'));

    const client = await stack.connect(options);
    assert.match(await failure(client.watch(allLogins)), /"logins"."hint".*SYNCLINE_COLUMNS/);
    assert.deepEqual((await get(allLogins)).body, [{id: 'ada', name: 'Ada'}]);
    const history = await readHistory(engine.url, {kind: 'row', table: 'logins', key: 'ada'});
    assert.deepEqual(history.body.rows, [{id: 'ada', name: 'Ada'}]);

    const totals = await client.load(payroll);
    await db.sql(`update private.salaries set amount = 60 where id = 'bob'`);
    await eventually(() => assert.deepEqual(totals.rows, [{id: 'core', total: 130}]));
    for (const name of ['private.salaries', 'inner_logins']) {
      const {status, body} = await get(query(zql => zql.tasks, {ast: {table: name}}));
      assert.equal(status, 422, JSON.stringify(body));
      assert.notEqual((await readHistory(engine.url, {kind: 'row', table: name, key: 'ada'})).status, 200);
    }
    assert.ok(!JSON.stringify(client.proxy.pokes).includes(SECRET));

    engine.env.SYNCLINE_COLUMNS = 'workload(id,total),logins(id,hint)';
    await engine.restart();
    assert.deepEqual((await get(allWorkload)).body, await db.sql('select id, total::int from workload order by id'));
    assert.deepEqual((await get(allLogins)).body, [{id: 'ada', hint: `is ${SECRET}-hash`}]);
    assert.match((await get(allTasks)).body.detail, /rows of "tasks"/);
  });

  test('the check and the status say why one is refused, and it is synced once it is rewritten', async t => {
    const refused = {
      clock: ['view_unsupported', /now/, 'select id from tasks where due < now()'],
      zone: ['view_unsupported', /zone[^]*UTC/, `select id, date_trunc('day', due) from tasks`],
      drift: ['view_unsupported', /sum[^]*numeric/, 'select 1 as id, sum(rank) from tasks'],
      ranked: ['view_unsupported', /window/i, 'select id, row_number() over (order by rank) from tasks'],
      top: ['view_unsupported', /LIMIT/, 'select id from tasks order by rank limit 3'],
      nested: ['view_unsupported', /subquer/i, 'select id from tasks where owner in (select id from users)'],
      sorted: ['view_unsupported', /COLLATE "C"/, `select 1 as id, min(title collate "und-x-icu") from tasks`],
      above: ['view_unsupported', /now/, 'select id from clock'],
      endless: [
        'view_unsupported',
        /UNION/,
        `with recursive up as (select id from tasks union all select t.id from tasks t join up on t.parent = up.id)
          select id from up`,
      ],
      keyless: ['view_no_key', /key/, 'select title from tasks'],
      nullable: ['view_nullable_key', /project/, 'select project, count(*) from tasks group by project'],
      unsynced: ['view_table_not_synced', /scratch/, 'select id from scratch'],
      absent: ['view_missing', /absent/],
    };
    const definitions = Object.entries(refused).map(([name, [, , body]]) => body && `create view ${name} as ${body};`);
    const names = ['workload', ...Object.keys(refused)].join();
    const stack = await startStack(t, {
      sql: `${sql} create unlogged table scratch (id integer primary key); ${definitions.join('')}`,
      env: {SYNCLINE_VIEWS: names},
    });
    const {db, engine} = stack;
    const shell = terminal(t, {ZERO_UPSTREAM_DB: db.url, SYNCLINE_ADMIN_PASSWORD: ADMIN_PASSWORD});
    const report = await shell.json(`check --cluster-id ${db.name} --views ${names}`);
    assert.ok(report.ok && report.tables.includes('workload'));
    for (const [name, [code, words]] of Object.entries(refused)) {
      const {problem} = await inState(engine, name, 'refused');
      assert.equal(problem.code, code, name);
      assert.match(`${problem.message} ${problem.fix}`, words);
      assert.ok(problem.message.includes(name), problem.message);
      assert.deepEqual(
        report.findings.filter(({message}) => message === problem.message),
        [problem],
      );
    }
    const {stdout} = await shell.run(`tables ${engine.url}`);
    assert.match(stdout, /^workload +live +id +2 [^]*\[view_no_key\]/m);

    await db.sql(`create or replace view clock as select id from tasks where not done`);
    await inState(engine, 'above', 'live');
    const client = await stack.connect(declare(stack, {tables: [counts('above')]}));
    const above = await client.load(query(zql => zql.above));
    await shows(above, ['a', 'c']);
    await db.sql(`create or replace view clock as ${refused.clock[2]}`);
    await inState(engine, 'above', 'refused');
    assert.match(await failure(client.watch(query(zql => zql.above.limit(1)))), /now/);
    await shows(await client.load(allTasks), ['a', 'b', 'c']);
  });

  for (const {cause, settings = {}, definition, declared, breaks, mends, words} of [
    {
      cause: 'a value that raises an error',
      definition: 'select id, body::integer as n from comments',
      declared: counts('fragile', 'n'),
      breaks: `insert into comments (id, body) values ('bad', '${SECRET}')`,
      mends: `update comments set body = '8' where id = 'bad'`,
      words: /integer/,
    },
    {
      cause: 'its size',
      settings: {SYNCLINE_VIEW_LIMIT_BYTES: `${1 << 20}`},
      definition: 'select a.id, b.id as other from comments a join comments b on a.likes = b.likes',
      declared: table('fragile').columns({id: string(), other: string()}).primaryKey('id', 'other'),
      breaks: `insert into comments (id) select md5(n::text) from generate_series(1, 200) n`,
      mends: `delete from comments where id <> 'first'`,
      words: /SYNCLINE_VIEW_LIMIT_BYTES/,
    },
  ]) {
    test(`one that fails for ${cause} fails alone, says why, and recovers`, async t => {
      const cluster = await startCluster(t, {
        sql: `${sql} insert into comments (id, body) values ('first', '7'); create view fragile as ${definition}`,
        env: {SYNCLINE_VIEWS: 'workload,fragile', ...settings},
        workers: 1,
      });
      const {db, app, coordinator, workers} = cluster;
      const client = await cluster.connect(workers[0], declare(cluster, {tables: [workload, declared]}));
      const others = [await client.load(allTasks), await client.load(allWorkload)];
      const fragile = query(zql => zql.fragile);
      const watched = await client.load(fragile);
      const get = () => read(workers[0].url, fragile, app.signIn('ada'));
      assert.equal((await get()).body.length, 1);

      await db.sql(`${breaks}; insert into tasks (id, project) values ('d', 'p')`);
      await client.agrees(...others);
      const {problem} = await inState(coordinator, 'fragile', 'failed');
      assert.equal(problem.code, 'view_failed');
      assert.match(`${problem.message} ${problem.fix}`, words);
      const refusal = await eventually(async () => {
        const {body} = await get();
        assert.match(body.detail, /fragile/);
        return body;
      });
      await eventually(() => assert.deepEqual(watched.rows, []));
      assert.ok(
        !JSON.stringify([client.proxy.received('transformError'), refusal, await coordinator.status()]).includes(
          SECRET,
        ),
      );

      await coordinator.restart('SIGKILL');
      await db.sql(`${mends}; delete from tasks where id = 'a'`);
      await inState(coordinator, 'fragile', 'live');
      await eventually(async () =>
        assert.deepEqual((await get()).body, await db.sql('select * from fragile order by id')),
      );
      await client.agrees(watched, ...others);
    });
  }

  test("the manual's recipes run as they are written", async t => {
    const manual = readFileSync(new URL('../../docs/views.md', import.meta.url), 'utf8');
    const blocks = language =>
      [...manual.matchAll(new RegExp(`\`\`\`${language}\n([^]*?)\`\`\``, 'g'))].map(it => it[1]).join('');
    const named = (text, pattern) => [...text.matchAll(pattern)].map(([, name]) => name);
    const [definitions, code] = [blocks('sql'), stripTypeScriptTypes(blocks('ts'))];
    const constants = named(code, /^const (\w+)/gm);
    const evaluate = new Function('zero', 'zql', `with (zero) {${code} return {${constants}}}`);
    const stack = await startStack(t, {
      sql: `${definitions}
        insert into memberships values ('ada', 'news', '2027-01-02'), ('ada', 'quiet', '2027-01-02');
        insert into messages values ('m1', 'news', '2027-01-01'), ('m2', 'news', '2027-01-03');
        insert into games values ('g1', 'ada', 5, true), ('g2', 'ada', 9, false), ('g3', 'bob', 12, true);
        insert into products values ('hat', '{"colour": "red", "size": {"width": 2.5}, "tags": ["new", "sale"]}'),
          ('cap', '{"colour": "red"}');
        insert into people values ('ada', 'Ada', 'ada@example.test', false), ('bob', 'Bob', 'bob@example.test', false);
        insert into folders values ('root', null), ('work', 'root'), ('drafts', 'work'), ('other', null);
        insert into shares values ('root', 'ada');
        insert into pages values ('plan', 'drafts', 'Plan'), ('diary', 'other', 'Diary');`,
      env: {SYNCLINE_VIEWS: named(definitions, /CREATE VIEW (\w+)/g).join()},
    });
    const declared = Object.values(evaluate(zero));
    const options = declare(stack, {
      tables: declared.filter(it => it.schema),
      relationships: declared.filter(it => it.relationships),
    });
    const client = await stack.connect(options);
    const views = {};
    for (const [name, value] of Object.entries(evaluate(zero))) {
      if (typeof value !== 'function') continue;
      views[name] = await client.load(query((zql, {userID}) => evaluate(zero, zql)[name](userID)));
    }
    const summary = () => [
      views.myUnread.rows.map(({n}) => n),
      views.topTen.rows.map(({player, best}) => `${player} ${best}`),
      views.redOnSale.rows.map(({id}) => id),
      views.everyone.rows.map(({email}) => email),
      views.myPages.rows.map(({id}) => id),
    ];
    await client.agrees(...Object.values(views));
    assert.deepEqual(summary(), [[1, 0], ['ada 9', 'bob 12'], ['hat'], [null, null], ['plan']]);
    assert.ok(!JSON.stringify(client.proxy.pokes).includes('bob@'));

    await stack.db.sql(`
      update memberships set read_at = '2026-12-31';
      delete from games where id = 'g2';
      update products set details = details || '{"tags": ["sale"], "size": {"width": 1}}' where id = 'cap';
      update people set shares_email = true where id = 'bob';
      update folders set parent_id = 'drafts' where id = 'work';
      update folders set parent_id = 'root' where id = 'other';`);
    await client.agrees(...Object.values(views));
    assert.deepEqual(summary(), [[2, 0], ['bob 12', 'ada 5'], ['cap', 'hat'], [null, 'bob@example.test'], ['diary']]);
  });
});

test("a hosted cluster's views are set by the CLI and the dashboard, which show their cost or their refusal", async t => {
  const [service, postgres, newProfile] = await Promise.all([startService(t), sharedPostgres(), launchChromium(t)]);
  const db = await postgres.createDatabase(t, `${sql} create view late as select id from tasks where due < now()`);
  const [app, acme] = [await new App(db).start(t), await service.signUp('acme')];
  declare({app, db}, WORKLOAD);
  const {url} = await acme.createCluster('main', {db, app}, {columns: 'all'});
  const {run, json} = terminal(t, {SYNCLINE_API_URL: service.url, SYNCLINE_TOKEN: acme.token});
  const states = expected =>
    eventually(async () => {
      const {views} = await json('tables main');
      assert.deepEqual(Object.fromEntries(views.map(({name, state}) => [name, state])), expected);
      return views;
    });

  assert.equal((await acme.request('PATCH', 'clusters/main', {views: ['a,b']})).status, 422);
  await run('clusters update main --views workload');
  await states({workload: 'live'});
  assert.match((await run('clusters show main')).stdout, /^Views +workload$/m);

  const owner = await Person.open(t, newProfile, service.url);
  await owner.page.goto('/console/orgs/acme/clusters/main/settings');
  await owner.submit('Sign in', {Email: 'acme@example.com', Password: `${SECRET}-acme`});
  const odd = MARKUP.replace('"', '');
  await owner.submit('Save', {Views: `workload, late, ${odd}`}, owner.section('Database'));
  await states({workload: 'live', late: 'refused', [odd]: 'refused'});
  await db.sql(`insert into tasks (id, project) values ('d', 'r')`);
  await eventually(async () => assert.equal((await read(url, allWorkload, app.signIn('ada'))).body.length, 3));
  await eventually(async () => {
    const {key, tables, rows, changes, bytes} = (await json('tables main')).views.find(({name}) => name === 'workload');
    assert.deepEqual([key, tables, rows, changes > 0, bytes > 0], [['id'], ['tasks'], 3, true, true]);
  });

  await owner.follow('Tables');
  assert.match(await owner.row('workload').innerText(), /From tasks\s+Live\s+id\s+3\s.*[µm]s\s+\d+ change/s);
  await owner.sees(/late.*now/);
  await owner.audit('tables-views');
});
