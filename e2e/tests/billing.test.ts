// Plans, payments and budgets, against the stand-in for Stripe.
import assert from 'node:assert/strict';
import {test} from 'node:test';
import {BilledService, SERVICE_KEY, at, month, startStripe} from '../harness/billing.ts';
import {expectErrors} from '../harness/logs.ts';
import {Process, SYNCLINE} from '../harness/process.ts';
import {temporaryFolder} from '../harness/scope.ts';
import {eventually} from '../harness/wait.ts';
import {DAY, HOUR, MINUTE} from '../stripe/account.ts';
import {FAULTS} from '../stripe/stand-in.ts';

const VPC = {name: 'vpc', jurisdiction: 'eu', url_template: 'https://{id}.vpc.test'};

async function refused(request, why) {
  const {status, body} = await request;
  assert.equal(status, 403, JSON.stringify(body));
  assert.match(body.detail, why);
}

async function allowed(request) {
  const {status, body} = await request;
  assert.ok(status < 300, JSON.stringify(body));
  return body;
}

const plan = async org => (await org.read('billing')).plan.id;
const suspension = async org => (await org.read('')).suspension;
const subscriptions = async org => (await org.service.sdk.subscriptions.list({customer: await org.customer()})).data;

test('setting Stripe up survives faults, and a second run creates nothing', async t => {
  const {standIn, variables} = await startStripe(t);
  async function setUp() {
    const process = new Process(t, SYNCLINE, ['stripe-setup'], variables);
    return {...(await process.ended()), output: process.output};
  }
  const faults = [...FAULTS, 'lost reply', 'lost reply'];
  let writes = 0;
  standIn.sabotage = call => (call.method === 'POST' && writes++ % 2 === 0 ? faults.pop() : undefined);
  while (faults.length > 0) assert.match((await setUp()).output, /safe to run this again/);
  assert.equal((await setUp()).code, 0);
  assert.equal((await setUp()).output, 'Stripe has all that the plans need.\n');
  const {meters, products, prices, portalConfigurations} = standIn.account;
  assert.deepEqual(
    [meters, products, prices, portalConfigurations].map(table => table.rows.length),
    [4, 6, 9, 1],
  );
});

test('plans', async t => {
  expectErrors(t, /a second subscription was cancelled/);
  const service = await BilledService.start(t, {now: at('04-10T00:00')});
  const acme = await service.org('acme');
  const grant = (method, body) => service.call(method, '/v1/staff/orgs/acme/plan', service.staff, body);

  await t.test('Free has one small cluster, however many ask at once and from whichever organisation', async () => {
    await refused(acme.createCluster('big', {size: 'large'}), /Free plan allows only small clusters. Upgrade to Pro/);
    await refused(acme.createCluster('paired', {standby: true}), /Free plan allows no standby coordinator/);
    await refused(
      acme.request('POST', 'locations', VPC),
      /no location of your own. Ask the service's staff for Enterprise/,
    );
    const replies = await Promise.all([...'abcdef'].map(name => acme.createCluster(name)));
    const [made, ...others] = replies.toSorted((a, b) => a.status - b.status);
    for (const other of others) await refused(other, /allows 1 cluster. Upgrade to Pro/);
    const path = `clusters/${(await allowed(made)).name}`;
    await refused(acme.request('PATCH', path, {workers: {max: 2}}), /allows 1 worker in a cluster/);
    await allowed(acme.request('DELETE', path));

    const twins = [await service.org('one', acme.token), await service.org('two', acme.token)];
    const statuses = await Promise.all(twins.map(async org => (await org.createCluster('app')).status));
    assert.deepEqual(statuses.toSorted(), [201, 403]);
    await refused(acme.createCluster('first'), /organisations that one person created/);
    await allowed(twins[statuses.indexOf(201)].request('POST', 'clusters/app/pause'));
    await allowed(acme.createCluster('first'));
    await refused(twins[statuses.indexOf(201)].request('POST', 'clusters/app/resume'), /one person created/);
  });

  await t.test('Checkout upgrades once, and only a signed webhook is heard', async () => {
    assert.equal((await acme.request('POST', 'billing/portal')).status, 409);
    service.standIn.sabotage = call => call.key === SERVICE_KEY && '500 before';
    assert.equal((await acme.request('POST', 'billing/checkout')).status, 503);
    service.standIn.sabotage = () => undefined;
    const urls = await Promise.all([acme.checkout(), acme.checkout(), acme.checkout()]);
    assert.equal(new Set(urls).size, 1);
    await service.settle();
    service.standIn.account.completeCheckout(urls[0]);

    const [event] = (await service.sdk.events.list()).data;
    const forgeries = [
      {secret: 'whsec_other'},
      {timestamp: Math.floor(Date.now() / 1000) - HOUR},
      {tamper: text => `${text} `},
    ];
    for (const forgery of forgeries) assert.equal(await service.webhook(event, forgery), 400);
    await service.idle();
    assert.equal(await plan(acme), 'free');
    assert.equal(await service.webhook(event, {secret: 'whsec_former'}), 204);
    await service.idle();
    assert.equal(await plan(acme), 'pro');
    assert.equal((await acme.request('POST', 'billing/checkout')).status, 409);
    assert.match((await allowed(acme.request('POST', 'billing/portal'))).url, /billing.stripe.test/);
    await allowed(acme.createCluster('large', {size: 'large', workers: {max: 8}}));
    await allowed(acme.createCluster('second'));
    await refused(acme.createCluster('wide', {workers: {max: 9}}), /Pro plan allows 8 workers.*staff for Enterprise/);
  });

  await t.test('a second subscription is cancelled before it can bill the same usage', async () => {
    const [first] = await subscriptions(acme);
    await service.advance(service.now + MINUTE);
    [...service.standIn.account.purchases.values()].at(-1)();
    await service.settle();
    assert.deepEqual(
      (await subscriptions(acme)).map(subscription => subscription.id),
      [first.id],
    );
  });

  await t.test('a subscription that cannot be read changes no plan', async () => {
    const {metadata} = service.standIn.account.subscriptions.rows[0];
    const tariff = metadata.syncline_tariff;
    metadata.syncline_tariff = '{}';
    await service.advance(service.now + 2 * DAY);
    assert.equal(await plan(acme), 'pro');
    await service.copies[0].printed(/not as Syncline wrote it/);
    metadata.syncline_tariff = tariff;
  });

  await t.test('Enterprise lifts the limits at once, and is invoiced from the next month', async () => {
    assert.equal((await grant('PUT', {plan: 'pro'})).status, 422);
    assert.equal((await allowed(grant('PUT', {plan: 'enterprise'}))).plan.id, 'enterprise');
    await allowed(acme.request('POST', 'locations', VPC));
    await allowed(acme.createCluster('own', {location: 'vpc', upstream_secret: 'db'}));
    await service.settle();
    service.standIn.sabotage = call => call.method === 'POST' && call.path === '/v1/subscriptions' && 'lost reply';
    await service.advance(at('05-01T00:00'));
    await service.advance(at('05-01T00:10'));
    const [only, ...more] = await subscriptions(acme);
    assert.deepEqual([only.metadata.syncline_plan, only.days_until_due, more], ['enterprise', 30, []]);
    await acme.use({
      from: at('05-01T00:00'),
      to: at('05-01T10:00'),
      hosting: 'vpc',
      compute: HOUR,
      vcpu: HOUR,
      sent: 1e13,
    });
    await service.advance(at('05-02T00:00'));
  });

  await t.test('when a paid plan ends, what is over the limits is paused and nothing is deleted', async () => {
    await allowed(grant('DELETE'));
    await service.settle();
    assert.equal((await acme.read('billing')).ends_at, `${month('06')}-01T00:00:00Z`);
    assert.equal(await plan(acme), 'enterprise');
    // No webhook tells of the end.
    await service.jump(at('06-01T02:00'));
    await service.idle();
    assert.equal(await plan(acme), 'free');
    assert.equal((await acme.agreesWithInvoices(month('05'))).total_cents, 50_000 + 27);

    const {items} = await acme.read('clusters');
    assert.deepEqual(
      items.filter(cluster => cluster.paused).map(cluster => cluster.name),
      ['large', 'own', 'second'],
    );
    await refused(acme.request('POST', 'clusters/second/resume'), /allows 1 cluster/);
    await refused(acme.request('PATCH', 'clusters/first', {location: 'vpc', upstream_secret: 'db'}), /no location of/);
    await allowed(acme.request('POST', 'clusters/first/pause'));
    await refused(acme.request('POST', 'clusters/large/resume'), /only small clusters/);
    await allowed(acme.request('PATCH', 'clusters/large', {size: 'small'}));
    await allowed(acme.request('PATCH', 'clusters/large', {workers: {max: 1}}));
    await allowed(acme.request('POST', 'clusters/large/resume'));
  });

  await t.test("a deleted organisation's subscription ends with the month", async () => {
    const gone = await (await service.org('gone')).upgrade();
    await allowed(gone.request('DELETE', ''));
    await service.settle();
    assert.equal((await subscriptions(gone))[0].cancel_at, at('07-01T00:00'));
  });
});

test('taking Enterprise back leaves Pro as its owner had it', async t => {
  const service = await BilledService.start(t, {now: at('04-10T00:00')});
  const orgs = [await (await service.org('stays')).upgrade(), await (await service.org('leaves')).upgrade()];
  const [stays, leaves] = orgs;
  const cancel = async org =>
    service.sdk.subscriptions.update((await subscriptions(org))[0].id, {cancel_at_period_end: true});
  async function grant(method, body) {
    for (const {name} of orgs) await allowed(service.call(method, `/v1/staff/orgs/${name}/plan`, service.staff, body));
    await service.settle();
  }
  await cancel(leaves);
  await grant('PUT', {plan: 'enterprise'});
  assert.equal((await subscriptions(stays))[0].cancel_at, at('05-01T00:00'));
  await grant('DELETE');
  assert.equal(await plan(stays), 'pro');
  await service.advance(at('05-01T02:00'));
  assert.deepEqual([await plan(stays), await plan(leaves)], ['pro', 'free']);

  await cancel(stays);
  await service.advance(at('06-01T02:00'));
  assert.equal(await plan(stays), 'free');
});

test('a read location needs a paid plan, and its limit on workers applies there', async t => {
  const service = await BilledService.start(t);
  const region = {name: 'there', jurisdiction: 'eu', url_template: 'https://{id}.there.test'};
  await allowed(service.call('POST', '/v1/staff/locations', service.staff, region));
  await service.db.sql(`update locations set public_key = repeat('A', 43)`);
  const acme = await service.org('acme');
  const add = (max = 1) =>
    acme.request('PATCH', 'clusters/app', {read_locations: [{location: 'there', workers: {max}}]});
  await allowed(acme.createCluster('app'));
  await refused(add(), /Free plan allows no read location.*Upgrade to Pro/);
  await acme.upgrade();
  await refused(add(32), /Pro plan allows \d+ workers/);
  await allowed(add());
});

test('on Free, a cluster moves only while it is paused', async t => {
  const service = await BilledService.start(t);
  const region = {name: 'there', jurisdiction: 'eu', url_template: 'https://{id}.there.test'};
  await allowed(service.call('POST', '/v1/staff/locations', service.staff, region));
  const acme = await service.org('acme');
  const move = () => acme.request('PATCH', 'clusters/app', {location: 'there'});
  const resume = () => acme.request('POST', 'clusters/app/resume');
  const why = /Free plan allows a move only if the cluster is paused.*Upgrade to Pro/;
  await allowed(acme.createCluster('app'));
  await refused(move(), why);
  await allowed(acme.request('POST', 'clusters/app/pause'));
  assert.equal((await allowed(move())).moving_to.paused, true);
  await refused(resume(), why);

  await acme.upgrade();
  await allowed(resume());
  await service.sdk.subscriptions.update((await subscriptions(acme))[0].id, {cancel_at_period_end: true});
  await service.advance(at('05-01T02:00'));
  const {paused, moving_to} = await acme.read('clusters/app');
  assert.deepEqual([paused, moving_to.paused], [true, true]);
  await allowed(acme.request('POST', 'clusters/app/cancel-move'));
  await allowed(resume());
});

test('a subscription that Stripe marks unpaid stays paused until its later invoices are paid too', async t => {
  const service = await BilledService.start(t, {now: at('04-20T00:00')});
  const acme = await (await service.org('acme')).upgrade();
  const {account} = service.standIn;
  account.afterRetries = 'unpaid';
  account.declined.add(await acme.customer());
  await service.advance(at('05-01T01:00'));
  await acme.use({from: at('05-01T00:00'), sent: 200e9});
  await service.advance(at('05-31T00:00'));
  await service.advance(at('06-01T00:30'));
  assert.equal((await acme.read('billing/invoices')).items[0].status, 'draft', 'it waits for the last usage');
  await service.advance(at('06-03T00:00'));
  const [june, may] = (await acme.read('billing/invoices')).items;
  assert.deepEqual([june.status, june.overdue, june.total_cents], ['open', true, 2900 + 900]);

  account.declined.clear();
  async function pay(invoice) {
    await service.sdk.invoices.pay(invoice.id);
    await service.settle();
    return (await subscriptions(acme))[0].status;
  }
  assert.equal(await pay(may), 'unpaid');
  assert.match(await suspension(acme), /overdue/);
  assert.equal(await pay(june), 'active');
  assert.equal(await suspension(acme), null);
  await service.advance(at('07-01T02:00'));
  assert.equal((await acme.read('billing/invoices')).items[0].status, 'paid');
});

test("a new plan's base fee alone never trips a hard cap", async t => {
  const service = await BilledService.start(t);
  const acme = await service.org('acme');
  const cap = amount_cents => acme.request('PUT', 'billing/budget', {amount_cents, hard_cap: true});
  /** The budget has been reviewed once the mail that the review queues is out. */
  const mailed = pattern => service.copies[0].printed(pattern);
  await allowed(cap(1000));
  await acme.upgrade();
  await mailed(/base fee of \$29.00 alone reaches a hard cap of \$10.00/);
  await service.advance(service.now + MINUTE);
  await mailed(/has cost \$29.00 so far/);
  assert.equal(await suspension(acme), null);

  await allowed(cap(30_000));
  await allowed(service.call('PUT', '/v1/staff/orgs/acme/plan', service.staff, {plan: 'enterprise'}));
  await mailed(/base fee of \$500.00 alone reaches a hard cap of \$300.00/);
  // This month's fee is still Pro's.
  await allowed(cap(20_000));
  await service.advance(at('05-01T00:00'));
  await service.advance(at('05-01T00:01'));
  await mailed(/has cost \$500.00 so far/);
  assert.equal(await suspension(acme), null);

  await acme.use({from: at('05-01T00:00'), sent: 1001e9});
  await service.advance(service.now + MINUTE);
  await mailed(/acme is suspended/);
  assert.match(await suspension(acme), /hard cap/);
});

test('a failed payment leads to mail, a grace period and a pause, and paying resumes', async t => {
  const service = await BilledService.start(t, {now: at('04-20T00:00')});
  const acme = await (await service.org('acme')).upgrade();
  await allowed(acme.createCluster('app'));
  service.standIn.account.declined.add(await acme.customer());
  await service.advance(at('05-01T01:00'));
  const mail = ['acme is now on the Pro plan', 'A payment for acme has failed'];
  await service.hasMailed('acme', mail);
  assert.equal((await acme.read('billing')).pauses_at, `${month('05')}-08T01:00:00Z`);

  await service.advance(at('05-08T00:59'));
  assert.equal(await suspension(acme), null);
  await service.advance(at('05-08T01:00'));
  assert.match(await suspension(acme), /overdue/);
  await refused(acme.createCluster('more'), /overdue/);
  await service.advance(service.now + 20 * DAY);
  assert.notEqual((await acme.read('clusters/app')).status.phase, 'deleting');

  const [unpaid] = (await acme.read('billing/invoices')).items;
  assert.deepEqual([unpaid.status, unpaid.overdue], ['open', true]);
  service.standIn.account.declined.clear();
  await service.sdk.invoices.pay(unpaid.id);
  await service.settle();
  const failure = service.standIn.account.events.rows.find(event => event.type === 'invoice.payment_failed');
  await service.webhook(failure);
  await service.idle();
  assert.deepEqual([await suspension(acme), (await acme.read('billing')).pauses_at], [null, null]);
  await service.hasMailed('acme', [
    ...mail,
    'The organisation acme is suspended',
    'The organisation acme is active again',
  ]);
});

test('a budget warns once at 80% and 100%, and its cap lifts when it is raised or the month ends', async t => {
  const service = await BilledService.start(t);
  const acme = await (await service.org('acme')).upgrade();
  const variables = {HOME: temporaryFolder(t), SYNCLINE_API_URL: service.url, SYNCLINE_TOKEN: acme.token};
  const cli = async command => (await service.run(command.split(' '), variables)).output;
  /** Beyond the 100 that are included, ten GB cost 90 cents. */
  async function send(gb) {
    await acme.use({from: at('04-01T00:00'), sent: gb * 1e9});
    await service.advance(service.now + MINUTE);
  }
  const mail = ['acme is now on the Pro plan'];
  function hears(...subjects) {
    mail.push(...subjects);
    return service.hasMailed('acme', mail);
  }
  const [paused, resumed] = ['suspended', 'active again'].map(state => `The organisation acme is ${state}`);

  assert.match(await cli('billing budget 29 --hard-cap'), /base fee of \$29.00/);
  assert.match(await cli('billing budget $47 --hard-cap'), /Plan +Pro\nBudget +\$47.00 a month, as a hard cap/);
  await send(200);
  await hears('acme has reached 80% of its budget');
  await send(99);
  assert.equal(await suspension(acme), null);
  await send(1);
  await hears('acme has reached 100% of its budget', paused);
  assert.match(await suspension(acme), /hard cap/);
  assert.match(await cli('usage'), /^app .* 300.000 +\$27.0000$[^]*Total for \S+: \$47.00 so far. Forecast: \$/m);
  assert.match(
    await cli('usage --csv'),
    /^day,cluster,.*\n\S+-04-01,app,app,small,false,0,0,300000000000,0,27.000000\n$/,
  );
  assert.match(await cli('billing invoices'), /paid +\$29.00/);

  await cli('billing budget 100 --hard-cap');
  assert.equal(await suspension(acme), null);
  await send(1000);
  await hears(resumed, 'acme has reached 100% of its budget', paused);
  await service.advance(at('04-01T02:00'));
  await service.advance(at('05-01T00:00'));
  await hears(resumed);
  assert.match(await cli('billing budget --remove'), /Budget +none/);
});

test('Free has an allowance, with mail a day before the pause', async t => {
  const service = await BilledService.start(t, {now: at('04-10T00:00')});
  const acme = await service.org('acme');
  const review = async check => {
    await eventually(async () => {
      await service.call('POST', '/v1/staff/tasks/allowances/run', service.staff);
      await check();
    });
  };
  await acme.use({from: at('04-09T00:00'), sent: 25e9});
  await review(() => assert.match(service.output, /acme is reaching the Free plan's limits[^]*sent 25 of 20 GB/));
  assert.equal(await suspension(acme), null);
  await service.advance(service.now + DAY);
  await review(async () => assert.match(String(await suspension(acme)), /storage or data on the Free plan/));
  const [{actor, action, details}] = (await acme.read('audit')).items;
  assert.deepEqual([actor, action, details.cause], ['billing', 'org.suspended', 'allowance']);
  await acme.upgrade();
  assert.equal(await suspension(acme), null);

  const other = await service.org('other');
  await other.use({from: at('04-09T00:00'), storage: 1500e9});
  await review(() => assert.match(service.output, /other is reaching/));
  await service.advance(service.now + DAY);
  await review(async () => assert.ok(await suspension(other)));
  await service.advance(at('05-01T00:00'));
  await review(async () => assert.equal(await suspension(other), null));
});

test('after a handover and a deletion', async t => {
  const service = await BilledService.start(t, {now: at('04-10T00:00')});
  const {account} = service.standIn;
  const [founder, heir] = [await service.org('founder'), await service.org('heir')];
  async function handOver(org) {
    const owner = `insert into members select $1, id, 'owner' from users where email = 'heir@example.com'`;
    await service.db.sql(owner, org.id);
    const headers = {Authorization: `Bearer ${org.token}`};
    await fetch(`${service.url}/v1/orgs/${org.name}/members/founder@example.com`, {method: 'DELETE', headers});
    org.token = heir.token;
    await service.settle();
  }

  await t.test('the Free cluster counts against the new owner', async () => {
    const shop = await service.org('shop', founder.token);
    await allowed(shop.createCluster('app'));
    await handOver(shop);
    await allowed(founder.createCluster('app'));
    await refused(heir.createCluster('app'), /created or was handed/);
  });

  account.taxStatus = 'active';
  const [paid, kept] = [await service.org('paid', founder.token), await service.org('kept', founder.token)];
  await t.test("Stripe's mail follows the owners, unless it goes to someone else", async () => {
    await paid.upgrade();
    await kept.upgrade();
    assert.ok(account.sessions.rows.every(session => session.automatic_tax.enabled));
    account.customers.get(await kept.customer()).email = 'books@example.com';
    await handOver(paid);
    await handOver(kept);
    assert.deepEqual(
      account.customers.rows.map(customer => customer.email),
      ['heir@example.com', 'books@example.com'],
    );
  });

  await t.test('a deletion names the charge to come, and its invoice is mailed', async () => {
    await paid.use({from: service.now, sent: 110e9});
    assert.match((await paid.read('deletion')).notes[0], /ends on 1 May.*\$0.90 so far/);
    await allowed(paid.request('DELETE', ''));
    await service.copies[0].printed(/Mail to heir@example.com: The organisation paid is deleted/);
    await service.advance(at('04-11T00:00'));
    await service.advance(at('05-01T02:00'));
    await service.copies[0].printed(/heir@example.com: The last invoice of paid\s+The invoice \S+ for \$0.90/);
  });
});
