// The manual's backup and restore of the control plane, with a real location and with Stripe.
import assert from 'node:assert/strict';
import {readFileSync, readdirSync, rmSync} from 'node:fs';
import {join} from 'node:path';
import {test} from 'node:test';
import {App} from '../harness/app.ts';
import {BilledService, at} from '../harness/billing.ts';
import {launchChromium} from '../harness/browser.ts';
import {Person} from '../harness/dashboard.ts';
import {Client, SECRET, allTasks, eventually, shows, succeeds} from '../harness/index.ts';
import {expectErrors} from '../harness/logs.ts';
import {sharedPostgres} from '../harness/postgres.ts';
import {Process, SYNCLINE} from '../harness/process.ts';
import {EMPTY, backUp} from '../harness/runbook.ts';
import {temporaryFolder} from '../harness/scope.ts';
import {startService} from '../harness/service.ts';
import {terminal} from '../harness/terminal.ts';
import {HOUR} from '../stripe/account.ts';

/** The URL of the Postgres that `syncline dev` runs in this folder. */
function databaseUrl(folder: string) {
  const read = (name: string) => readFileSync(join(folder, 'postgres', name), 'utf8');
  return `postgres://postgres:${read('superuser.password')}@127.0.0.1:${read('postmaster.pid').split('\n')[3]}/postgres`;
}

test('the control plane is restored from a backup', async t => {
  const [folder, postgres] = [temporaryFolder(t), await sharedPostgres()];
  let service = await startService(t, folder);
  let org = await service.signUp('acme');
  const create = async (name: string) => {
    const db = await postgres.createDatabase(t);
    const app = await new App(db).start(t);
    return {db, app, id: (await org.createCluster(name, {db, app})).id as string};
  };
  const [changed, deleted] = await Promise.all([create('changed'), create('deleted')]);
  const leaked = (await org.request('POST', 'api-keys', {name: 'leaked', role: 'admin'})).body;
  const restore = await backUp(t, databaseUrl(folder));

  assert.equal((await org.request('DELETE', `api-keys/${leaked.id}`)).status, 204);
  const [created, unwanted] = await Promise.all([create('created'), create('unwanted')]);
  const key = `${SECRET}-rotated`;
  assert.equal((await org.request('PATCH', 'clusters/changed', {mutate_api_key: key, force: true})).status, 200);
  await org.request('DELETE', 'clusters/deleted');
  await eventually(async () => assert.equal((await org.request('GET', 'clusters/deleted')).status, 404));
  assert.doesNotMatch(service.process.output, /are held/);

  await service.process.stop();
  rmSync(join(folder, 'postgres'), {recursive: true});
  const empty = new Process(t, SYNCLINE, ['postgres', '--data-dir', join(folder, 'postgres')]);
  await restore(await empty.address());
  await empty.stop();

  const staff = async (command: string, code = 0) => {
    const keys = readFileSync(join(folder, 'secrets.key'), 'utf8');
    const variables = {SYNCLINE_DATABASE_URL: databaseUrl(folder), SYNCLINE_ENCRYPTION_KEYS: keys};
    const {stdout, stderr} = await terminal(t, variables).run(`staff ${command}`, {code});
    return (code ? stderr : stdout).trim();
  };
  const listed = async () =>
    (await staff('recovery'))
      .split('\n')
      .slice(1)
      .map(line => line.split(/ +/));
  const differences = async () => (await listed()).map(([, kind, , , ...rest]) => [kind, ...rest].join(' ')).sort();
  const syncs = async ({app, id}: typeof created, row: string) => {
    const client = await Client.start(t, app, () => `${service.url}/${id}`);
    await succeeds(client.mutate('addTask', {id: row}));
    return client;
  };
  const ALL = [
    'changed acme/changed mutate_api_key',
    'created acme/created',
    'created acme/unwanted',
    'deleted acme/deleted',
  ];

  await t.test('its location holds what it has, and old sessions and revoked keys are over', async () => {
    service = await startService(t, folder);
    await service.process.printed(/a location is ahead of the database/);
    await eventually(async () => assert.deepEqual(await differences(), ALL));
    assert.equal((await service.call('GET', '/v1/me', org.token)).status, 401);
    assert.equal((await service.call('GET', '/v1/orgs/acme', leaked.token)).status, 401);
  });

  await t.test('it goes on holding after a restart, and its clusters serve', async () => {
    await service.process.stop();
    service = await startService(t, folder);
    const account = {email: 'acme@example.com', password: `${SECRET}-acme`};
    const {token} = (await service.call('POST', '/v1/login', null, account)).body;
    org = {...org, request: (method, path, body) => service.call(method, `/v1/orgs/acme/${path}`, token, body)};
    await Promise.all([syncs(changed, 'held'), syncs(created, 'held')]);
    assert.deepEqual(await differences(), ALL);
    assert.deepEqual(await deleted.db.slots(), []);
    const refusal = await org.request('POST', 'clusters/deleted/resync');
    assert.match(refusal.body.detail, /restored from a backup/);
  });

  await t.test('the staff remove one cluster and adopt another in the dashboard', async t => {
    const person = await Person.open(t, await launchChromium(t), service.url);
    const value = await staff('add staff@example.com');
    await person.profile.addCookies([{name: 'syncline_session', value, domain: '127.0.0.1', path: '/console'}]);
    await person.page.goto('/console/staff/recovery');
    await person.row('acme/changed').getByText('mutate_api_key').waitFor();
    await person.audit('recovery');
    await person.confirm('Remove', person.row('acme/unwanted'));
    await person.submit('Adopt', {}, person.row('acme/created'));
    await person.sees('It was adopted.');
    await eventually(async () => assert.deepEqual(await differences(), [ALL[0], ALL[3]]));
    assert.deepEqual([await unwanted.db.slots(), await unwanted.db.publications()], [[], []]);
  });

  await t.test('they adopt the rest with the CLI, which restarts nothing', async () => {
    const nodes = () => service.process.descendants().filter(({command}) => / (coordinator|worker)\b/.test(command));
    const [before, client] = [nodes(), await syncs(changed, 'adopted')];
    assert.notDeepEqual(before, []);
    assert.match(await staff('recovery revert 999', 1), /No difference has this id/);
    assert.equal(await staff('recovery adopt --all'), 'Adopted 2.');
    assert.equal(await staff('recovery'), 'No differences.');
    await eventually(async () => {
      const {items} = (await org.request('GET', 'clusters')).body;
      const states = items.map(({id, status}) => [id, status.phase]);
      assert.deepEqual(
        states,
        [changed, created].map(({id}) => [id, 'ready']),
      );
    });
    await shows(client.watch(allTasks), ['adopted', 'held']);
    assert.deepEqual(nodes(), before);
    assert.deepEqual(await deleted.db.slots(), []);
    const kept = ['syncline-receipt', ...[changed, created].map(({id}) => `syncline-record-${id}`)];
    const files = readdirSync(join(folder, 'records')).filter(name => !name.startsWith('syncline-journal-'));
    assert.deepEqual(files.sort(), kept.sort());
  });
});

test('Stripe is not sent again what it got after the backup', async t => {
  expectErrors(t, /Stripe's totals differ from the ledger/);
  const service = await BilledService.start(t, {now: at('04-30T18:00')});
  const acme = await (await service.org('acme')).upgrade();
  const gone = await (await service.org('gone')).upgrade();
  const [late, payer] = [await service.org('late'), await acme.customer()];
  const total = (customer = payer) =>
    service.standIn!.account.meterEvents.reduce((sum, it) => sum + (it.customer === customer ? it.value : 0), 0);
  await acme.use({from: at('04-30T18:00'), compute: 100});
  await service.advance(at('04-30T20:00'));
  const restore = await backUp(t, service.db.url);
  const lateCustomer = await (await late.upgrade()).customer();
  await late.use({from: at('04-30T20:00'), compute: 500});
  await acme.use({from: at('04-30T20:00'), to: at('05-01T00:00'), compute: 3000});
  await service.advance(at('05-01T00:10'));
  await acme.use({from: at('05-01T00:00'), to: at('05-01T04:00'), compute: 1000});
  await service.advance(at('05-03T00:00'));
  assert.equal(total(), 16_100);

  const ending = () => service.standIn!.account.subscriptions.rows.map(it => it.cancel_at_period_end);
  assert.equal((await gone.request('DELETE', '')).status, 202);
  await service.settle();
  assert.deepEqual(ending(), [false, true, false]);

  await service.copies[0]!.stop();
  await service.db.sql(EMPTY);
  await restore(service.db.url);
  await service.db.sql('update clock set at = to_timestamp($1)', service.now);
  await service.startCopies(1);
  await service.advance(at('05-03T02:00'));

  assert.deepEqual(ending(), [false, true, false], 'a deleted organisation is not subscribed again');

  // The nodes that still run report most of it again, and the ledger spreads that evenly.
  await acme.use({from: at('04-30T20:00'), to: at('05-01T04:00'), compute: 1900});
  await service.advance(service.now + 600);
  assert.equal(total(), 16_100);
  await acme.use({from: at('05-03T00:00'), compute: HOUR});
  await service.advance(service.now + 600);
  assert.equal(total(), 100 + 8 * 1900 + HOUR);

  // A subscription that began after the backup.
  await service.db.sql(`insert into sessions (token_hash, user_id, expires_at)
    select sha256('${service.staff}'), id, 'infinity' from users where staff`);
  const link = async (org: string, customer: unknown) =>
    (await service.call('PUT', `/v1/staff/orgs/${org}/customer`, service.staff, {customer})).status;
  const refusals = [await link('late', 'cus_unknown'), await link('late', payer), await link('acme', lateCustomer)];
  assert.deepEqual(refusals, [422, 409, 409]);
  await late.use({from: at('04-30T20:00'), to: at('04-30T22:00'), compute: 300});
  assert.equal(await link('late', lateCustomer), 202);
  await service.settle();
  assert.deepEqual(await service.db.column('select plan from billing_accounts'), ['pro', 'pro', 'pro']);
  assert.equal(total(lateCustomer), 600);

  await service.advance(at('05-04T03:00'));
  for (let step = 0; step < 7; step++) await service.advance(service.now + 600);
  assert.deepEqual(await service.db.column('select verify_at from billing_accounts'), [null, null, null]);
});
