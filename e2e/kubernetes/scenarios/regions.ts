// A cluster in a customer's VPC, with a read location in the region, and a slow network between the two.
import assert from 'node:assert/strict';
import {randomBytes} from 'node:crypto';
import {join} from 'node:path';
import {Client, allTasks, eventually, ids, isReset, neverFlickered, succeeds, until} from '../../harness/index.ts';
import {Relay} from '../../harness/relay.ts';
import {Namespace, run, settles, setting} from '../harness/kubernetes.ts';
import {HOST, startInspectingProxy, startSlowNetwork} from '../harness/network.ts';
import {NO_FOOTPRINT, PATIENT, startTenant, startWriting} from '../harness/tenant.ts';

const DOMAIN = 'everywhere.shop.test';
const MARKER = 'marker-resident';
const DELAY_MS = 80;
const PARTITION_MS = 1000 * Number(process.env.E2E_PARTITION_SECONDS ?? 0);
const CLUSTER = 'clusters/spread';

/** Whether the marker row is on any of the region's volumes. Only cluster.sh's can be read from here. */
async function assertMarkerInRegion(t, expected: boolean) {
  if (!process.env.E2E_LOCAL_CLUSTERS) return t.diagnostic('The volumes are not searched without cluster.sh.');
  const volumes = join(process.env.E2E_LOCAL_CLUSTERS, 'region/cluster/volumes');
  const found = await run('grep', ['-rlF', MARKER, volumes]).catch(error => error.stdout);
  assert.equal(found !== '', expected, found);
}

const median = (values: number[]) => Math.round(values.toSorted((a, b) => a - b)[values.length >> 1]!);

/** Both are in one location, so each names the same key. */
async function byHand(t, here, tenant, {network, gateway}) {
  const publicKey = atob((await here.get('secret/syncline-location')).data.public_key);
  const {query_url, mutate_url} = tenant.endpoints;
  const cluster = (name: string, spec: object) => ({
    apiVersion: 'syncline.dev/v1alpha1',
    kind: 'SyncCluster',
    metadata: {name},
    spec: {query: {url: query_url}, mutate: {url: mutate_url}, ...spec},
  });
  const home = {name: 'paris', publicKey, url: `${network}/paris`};
  await assert.rejects(here.apply(cluster('wrong', {})), /upstreamSecret is required/);
  await assert.rejects(here.apply(cluster('wrong', {home, standby: true})), /neither readLocations nor a standby/);
  await here.apply(
    cluster('paris', {upstreamSecret: 'database', readLocations: [{name: 'tokyo', publicKey}]}),
    cluster('tokyo', {home}),
  );
  await here.reaches('tokyo', 'ready');
  const client = await Client.start(t, tenant.app, () => `${gateway}/tokyo`, PATIENT);
  await succeeds(client.mutate('addTask', {id: 'by-hand'}));
  // The whole suite has no time for this.
  if (process.env.E2E_ONLY === 'regions') {
    const writer = await startWriting(t, tenant, `${gateway}/tokyo`);
    const names = ['paris', 'tokyo'];
    for (const name of names) await here.patch(`synccluster/${name}`, {spec: {version: '99.0.0'}});
    for (const name of names)
      await settles(async () => assert.equal((await here.reaches(name, 'ready')).decided.version, '99.0.0'));
    await writer.finish();
  }
  await here.delete('--wait=false', 'synccluster/paris', 'synccluster/tokyo');
}

export async function regions(t, service) {
  const {org, region, dns, certificate} = service;
  const tenant = await startTenant(
    t,
    `insert into tasks (id, title) select 'row-' || n, '${MARKER}' from generate_series(1, 500) n`,
  );
  const {db, app} = tenant;
  const vpc = await new Namespace(setting('E2E_VPC_KUBECONFIG'), 'spread').create(t);
  const gateways = {near: '', far: await region.nodePortUrl('syncline-gateway')};
  const network = await startSlowNetwork(t, () => gateways.near, DELAY_MS);
  const proxy = await startInspectingProxy(t, certificate, service.port);
  const urlTemplate = `${network.url}/{id}`;
  const location = {name: 'near', jurisdiction: 'eu', url_template: urlTemplate};
  const {enrolment_token: enrolmentToken} = await org.expect(201, 'POST', 'locations', location);
  await vpc.secret('database', {upstream_url: tenant.upstream.url});
  const chart = (verb: string, readLocations: string[]) => {
    const values = {
      image: {repository: setting('E2E_IMAGE')},
      controlPlane: {url: service.url, enrolmentToken, proxyUrl: proxy.url, caBundle: certificate.ca},
      allow: {secrets: ['database'], hosts: [HOST], domains: [DOMAIN], readLocations},
      gateway: {urlTemplate, replicas: 1, service: {type: 'NodePort'}},
    };
    return vpc.helm(verb, 'syncline-operator', values, '--skip-crds');
  };
  await chart('install', []);
  gateways.near = await vpc.nodePortUrl('syncline-gateway');
  await org.isConnected('near');
  const home = await org.createCluster('spread', tenant, {
    location: 'near',
    upstream_url: undefined,
    upstream_secret: 'database',
    domains: [DOMAIN],
    workers: {min: 0, idle_seconds: 2},
    pause_after_idle: true,
  });
  dns.records[`_syncline.${DOMAIN}`] = [`syncline-cluster=${home.id}`];

  const setFar = settings => org.expect(200, 'PATCH', CLUSTER, {read_locations: [{location: 'eu1', ...settings}]});
  const farReaches = (phase: string, check = (_status: object) => {}) =>
    eventually(async () => {
      const [far] = (await org.expect(200, 'GET', CLUSTER)).read_locations;
      const {status, generation} = far;
      assert.deepEqual([status.phase, status.observed_generation], [phase, generation], JSON.stringify(status));
      check(status);
      return far;
    });
  const isRefused = status => assert.equal(status.advice[0]?.code, 'location_not_listed', status.reason);
  /** A client of the custom domain, which DNS leads to one location's gateway. */
  async function connect(t, place: 'near' | 'far') {
    const cname = await new Relay(() => gateways[place]).start(t);
    const client = await Client.start(t, app, () => cname.url.replace('127.0.0.1', DOMAIN), PATIENT);
    const started = performance.now();
    const tasks = client.watch(allTasks);
    let loadMs;
    tasks.onChange = () => tasks.type === 'complete' && (loadMs ??= performance.now() - started);
    await until('the first load', () => loadMs);
    return {client, tasks, cname, loadMs};
  }
  let far;

  await t.test("its relay wakes the home, and gets no row until the VPC's chart allows it", async t => {
    await org.reaches('spread', 'sleeping', ({nodes}) => assert.deepEqual(nodes, []));
    await eventually(async () => assert.deepEqual(await tenant.footprint(), NO_FOOTPRINT));
    await setFar({workers: {min: 1, max: 3}});
    await farReaches('degraded', isRefused);
    await org.reaches('spread', 'degraded', ({reason}) => assert.match(reason, /allow\.readLocations/));
    await assertMarkerInRegion(t, false);

    const {items} = await org.expect(200, 'GET', 'locations');
    await chart('upgrade', [items.find(({name}) => name === 'eu1').public_key]);
    far = await farReaches('ready');
    await assertMarkerInRegion(t, true);
    await org.reaches('spread', 'sleeping', ({nodes}) => assert.equal(nodes.length, 1));
  });

  await t.test('the key between the two passed through nobody, and the region has no connection string', async () => {
    const secrets = await service.tenantNamespace(far).get('secrets');
    const values = secrets.flatMap(({data = {}}) => Object.values(data).map(atob));
    assert.ok(!values.some(value => value.startsWith('postgres')));
    const key = atob(secrets.find(({data}) => data?.SYNCLINE_LOCATION_KEY).data.SYNCLINE_LOCATION_KEY);
    assert.ok(proxy.sent.includes('public_key') && !proxy.sent.includes(key));
    assert.deepEqual(await tenant.footprint(), {slots: 1, publications: 1});
  });

  const [near, there] = [await connect(t, 'near'), await connect(t, 'far')];

  await t.test('a client moves across with a mutation pending', async t => {
    const {client, tasks, cname} = await connect(t, 'near');
    await succeeds(client.mutate('addTask', {id: 'before'}));
    client.proxy.offline();
    const pending = client.mutate('addTask', {id: 'pending'});
    await pending.applied;
    const seen = client.proxy.pokes.length;
    cname.redirect(() => gateways.far);
    await client.proxy.online();
    await succeeds(pending);
    await client.agrees(tasks);
    ['before', 'pending'].forEach(row => neverFlickered(tasks, row));
    assert.deepEqual([await db.runs(), client.reloads], [['before', 'pending'], []]);
    assert.ok(!client.proxy.pokes.slice(seen).some(isReset), 'It resumes with a difference.');
  });

  await t.test('the times of a first load and of a delivery are printed', async t => {
    const [loads, deliveries] = [0, 1].map(() => ({near: [], far: []}));
    for (let round = 0; round < 7; round++) {
      for (const place of ['near', 'far']) {
        const {client, loadMs} = await connect(t, place);
        loads[place].push(loadMs);
        await client.zero.close();
      }
      for (const [place, {tasks}] of Object.entries({near, far: there})) {
        const id = `timed-${place}-${round}`;
        let arrived;
        tasks.onChange = () => ids(tasks.rows).includes(id) && (arrived ??= performance.now());
        await db.sql('insert into tasks (id) values ($1)', id);
        const committed = performance.now();
        deliveries[place].push((await until(id, () => arrived)) - committed);
      }
    }
    for (const [what, {near, far}] of Object.entries({'A first load': loads, 'Commit to delivery': deliveries}))
      t.diagnostic(`${what}: ${median(near)} ms near, ${median(far)} ms beyond ${DELAY_MS} ms of delay.`);
    await farReaches('ready', ({connections, lag_ms}) => assert.ok(connections > 0 && lag_ms !== null));
  });

  await t.test('the bytes between the locations do not grow with workers or clients', async t => {
    async function bytesOfAWrite(id: string, readers) {
      const before = network.bytes;
      await db.sql('insert into tasks (id, title) values ($1, $2)', id, randomBytes(300_000).toString('base64'));
      for (const {client, tasks} of readers) await client.agrees(tasks);
      return network.bytes - before;
    }
    const one = await bytesOfAWrite('one', [there]);
    const before = network.bytes;
    await setFar({workers: {min: 3}});
    await farReaches('ready', ({ready_workers}) => assert.equal(ready_workers, 3));
    const more = await Promise.all([1, 2, 3].map(() => connect(t, 'far')));
    const [growing, three] = [network.bytes - before, await bytesOfAWrite('three', more)];
    t.diagnostic(`A write took ${one} bytes with one worker, and ${three} with three. Adding them took ${growing}.`);
    assert.ok(one > 300_000 && three < one * 1.25 && growing < one);
    await setFar({workers: {min: 1, max: 1}});
  });

  await t.test('cut off, it serves what it has and says so, and then catches up', async t => {
    const [heal, healsAt] = [network.cut(), Date.now() + PARTITION_MS];
    await db.sql(`insert into tasks (id) values ('meanwhile')`);
    await near.client.agrees(near.tasks);
    await farReaches('degraded', ({advice}) => assert.equal(advice[0]?.code, 'home_unreachable'));
    await until('the end of the partition', () => Date.now() >= healsAt, PARTITION_MS + 1000);
    const late = await connect(t, 'far');
    assert.ok(ids(late.tasks.rows).includes('three') && !ids(late.tasks.rows).includes('meanwhile'));
    heal();
    for (const {client, tasks} of [there, late]) await client.agrees(tasks);
    assert.ok(!late.client.proxy.pokes.slice(1).some(isReset));
    await farReaches('ready');
  });

  const plain = t.test('SyncCluster objects that are written by hand follow each other', t =>
    byHand(t, vpc, tenant, {network: network.url, gateway: gateways.near}),
  );

  await t.test("the VPC's chart alone ends its access", async () => {
    const coordinator = (await vpc.pods(home.id))['coordinator-0'];
    await chart('upgrade', []);
    await farReaches('degraded', isRefused);
    await db.sql(`insert into tasks (id) values ('withheld')`);
    await near.client.agrees(near.tasks);
    await farReaches('degraded', isRefused);
    assert.ok(!ids(there.tasks.rows).includes('withheld'));
    assert.equal((await vpc.pods(home.id))['coordinator-0'], coordinator);
  });

  await t.test('removing it erases its replicas, and reaches a home that refuses the rest of the change', async t => {
    await org.expect(200, 'PATCH', CLUSTER, {read_locations: [], origins: ['https://unlisted.test']});
    await org.reaches('spread', 'degraded', ({reason}) => assert.match(reason, /allow\.hosts/));
    await settles(async () => assert.equal((await vpc.get(`synccluster/${home.id}`)).spec.readLocations, undefined));
    await region.isRidOf(far.id);
    await settles(async () => assert.deepEqual((await org.expect(200, 'GET', CLUSTER)).retiring_from, []));
    await assertMarkerInRegion(t, false);
    await succeeds(near.client.mutate('addTask', {id: 'after'}));
  });

  await plain;
  await org.expect(202, 'DELETE', CLUSTER);
}
