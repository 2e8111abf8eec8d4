// A customer's own Kubernetes, which reaches the control plane only through a proxy that reads everything.
import assert from 'node:assert/strict';
import {Client, allTasks, eventually, succeeds} from '../../harness/index.ts';
import {Namespace, run, settles, setting} from '../harness/kubernetes.ts';
import {HOST, startInspectingProxy} from '../harness/network.ts';
import {NO_FOOTPRINT, startTenant, syncs} from '../harness/tenant.ts';
import {checksDatabase, showsInsights, usageWaits} from './metering.ts';

const PASSWORD = 'marker-password';
const ROW = 'marker-row';
const RBAC = 'rbac.authorization.k8s.io';

/** Someone with every right in the namespace, and none outside it. */
const INSTALLER = [
  {kind: 'Role', rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]},
  {
    kind: 'RoleBinding',
    roleRef: {apiGroup: RBAC, kind: 'Role', name: 'installer'},
    subjects: [{kind: 'User', name: 'ada'}],
  },
].map(object => ({apiVersion: `${RBAC}/v1`, metadata: {name: 'installer'}, ...object}));

export async function customerVpc(t, {org, control, db, port, certificate}) {
  const here = await new Namespace(setting('E2E_VPC_KUBECONFIG'), 'syncline').create(t);
  const proxy = await startInspectingProxy(t, certificate, port);
  const tenant = await startTenant(
    t,
    `create role sync superuser login password '${PASSWORD}'; insert into tasks (id, title) values ('a', '${ROW}')`,
  );
  const upstream = Object.assign(new URL(tenant.upstream.url), {username: 'sync', password: PASSWORD});
  await Promise.all([here.apply(...INSTALLER), here.secret('database', {upstream_url: upstream.href})]);
  const location = {name: 'own', jurisdiction: 'eu', url_template: 'https://sync.acme.test/{id}'};
  const {install_command, enrolment_token} = await org.expect(201, 'POST', 'locations', location);
  const upgrade = command => run('sh', ['-c', `${command} --wait --timeout=5m`], {env: here.env});
  let cluster, url;

  await t.test('the printed command enrols it, with rights in one namespace and through a proxy', async () => {
    const more = [
      '--kube-as-user=ada --skip-crds --create-namespace=false --wait --timeout=5m',
      `--set controlPlane.proxyUrl=${proxy.url} --set-file controlPlane.caBundle=${certificate.caFile}`,
      `--set 'allow.secrets={database},allow.hosts={${HOST}},gateway.service.type=NodePort,gateway.replicas=1'`,
    ];
    await run('sh', ['-c', [install_command, ...more].join(' ')], {env: here.env});
    await org.isConnected('own');
    await org.expect(401, 'POST', '/v1/agent/enrol', {token: enrolment_token, public_key: 'A'.repeat(43)});
  });

  await t.test('a database is checked there, through a listed Secret only', async () => {
    await checksDatabase(org, {location: 'own', upstream_secret: 'database'});
    const unlisted = {location: 'own', upstream_secret: 'syncline-agent'};
    assert.equal((await org.expect(200, 'POST', 'database-checks', unlisted)).findings[0].code, 'secret_not_allowed');
  });

  await t.test('a Secret that the chart does not list is refused', async () => {
    const settings = {location: 'own', upstream_url: undefined, upstream_secret: 'syncline-agent'};
    cluster = await org.createCluster('inside', tenant, settings);
    await org.reaches('inside', 'degraded', ({reason}) => assert.match(reason, /allow\.secrets/));
    assert.deepEqual(await here.get('syncclusters'), []);
  });

  await t.test('a client syncs there', async t => {
    await org.expect(200, 'PATCH', 'clusters/inside', {upstream_secret: 'database'});
    await org.reaches('inside', 'ready');
    url = `${await here.nodePortUrl('syncline-gateway')}/${cluster.id}`;
    const client = await Client.start(t, tenant.app, () => url);
    assert.equal((await client.load(allTasks)).rows[0].title, ROW);
    await succeeds(client.mutate('addTask', {id: 'b', title: ROW}));
    await showsInsights(org, 'inside');
  });

  await t.test('an endpoint on a host that the chart does not list is refused, and the old one stays', async t => {
    const elsewhere = {query_url: 'https://elsewhere.test/query'};
    assert.match((await org.expect(422, 'PATCH', 'clusters/inside', elsewhere)).detail, /allow\.hosts/);
    await org.expect(200, 'PATCH', 'clusters/inside', {...elsewhere, force: true});
    await org.reaches('inside', 'degraded', ({reason}) => assert.match(reason, /allow\.hosts/));
    await syncs(t, tenant, url);
    await org.expect(200, 'PATCH', 'clusters/inside', {query_url: tenant.endpoints.query_url});
    await org.reaches('inside', 'ready');
  });

  await t.test('a credential column that the chart does not list is refused', async () => {
    await org.expect(200, 'PATCH', 'clusters/inside', {columns: {users: ['id', 'password_hash']}});
    await org.reaches('inside', 'degraded', ({reason}) => assert.match(reason, /users\.password_hash.*allow\.columns/));
    await org.expect(200, 'PATCH', 'clusters/inside', {columns: ''});
    await org.reaches('inside', 'ready');
  });

  await t.test('neither the password nor a row reaches the control plane', async () => {
    await eventually(async () =>
      assert.match(await org.expect(200, 'GET', 'clusters/inside/metrics'), /syncline_ready/),
    );
    const tables = await db.column(`select oid::regclass::text from pg_class where relkind = 'r' and oid > 16383`);
    const rows = await Promise.all(tables.map(table => db.column(`select whole::text from ${table} whole`)));
    const logs = await control.kubectl(['logs', 'deployment/syncline-api']);
    const [stored, sent] = [rows.flat().join('\n'), proxy.sent];
    assert.ok(stored.includes(cluster.id) && sent.includes(cluster.id) && sent.includes('syncline_ready'));
    for (const [place, text] of Object.entries({stored, logs, sent})) {
      for (const marker of [PASSWORD, ROW].flatMap(plain => [plain, Buffer.from(plain).toString('hex')]))
        assert.ok(!text.includes(marker), `${marker} is in what the control plane ${place}`);
    }
  });

  await t.test('once revoked it is shut out and shown as disconnected, serves on, and loses no usage', async t => {
    const {reconnect_command} = await org.expect(200, 'POST', 'locations/own/enrolment-token');
    const logs = () => here.kubectl(['logs', '--selector=app.kubernetes.io/component=operator', '--tail=-1']);
    await org.expect(200, 'PATCH', 'clusters/inside', {history_hours: 5});
    await settles(async () => assert.match(await logs(), /desired state.*401|401.*desired state/));
    const reachesLedger = await usageWaits(t, {here, db, app: tenant.app, cluster, url});
    await syncs(t, tenant, url);
    await org.isConnected('own', false);
    assert.equal((await here.get(`synccluster/${cluster.id}`)).spec.historyHours, 24);
    const key = async () => (await here.get('secret/syncline-agent')).data.key;
    const revokedKey = await key();
    await upgrade(reconnect_command);
    await org.isConnected('own');
    assert.notEqual(await key(), revokedKey);
    await reachesLedger();
  });

  await t.test('a new URL is shown once the printed command has made the Ingress serve it', async () => {
    const {url_command} = await org.expect(200, 'PATCH', 'locations/own', {url_template: 'https://new.acme.test/{id}'});
    const shown = async () => new URL((await org.expect(200, 'GET', 'clusters/inside')).url).host;
    assert.equal(await shown(), 'sync.acme.test');
    await upgrade(url_command);
    await settles(async () => assert.equal(await shown(), 'new.acme.test'));
    assert.equal((await here.get('ingress/syncline-gateway')).spec.rules[0].host, 'new.acme.test');
  });

  await t.test('a Secret that leaves the list stops the serving, and costs neither slot nor copy', async t => {
    const {url_command} = await org.expect(200, 'PATCH', 'locations/own', {url_template: 'https://{id}.acme.test'});
    // An earlier change of settings may still be replacing the coordinator.
    await org.reaches('inside', 'ready');
    const [slots, before] = [await tenant.db.slots(), await here.pods(cluster.id)];
    await upgrade(`${url_command.split(' --set')[0]} --set 'allow.secrets={another}'`);
    await org.reaches('inside', 'degraded', ({reason}) => assert.match(reason, /allow\.secrets.*keeps its slot/));
    await settles(async () => assert.deepEqual(Object.keys(await here.pods(cluster.id)), ['coordinator-0']));
    await upgrade(`${url_command.split(' --set')[0]} --set 'allow.secrets={database}'`);
    await org.reaches('inside', 'ready');
    await syncs(t, tenant, url);
    assert.deepEqual(await tenant.db.slots(), slots);
    assert.equal((await here.pods(cluster.id))['coordinator-0'], before['coordinator-0']);
  });

  await t.test('a deletion leaves nothing there', async () => {
    await org.expect(202, 'DELETE', 'clusters/inside');
    await eventually(() => org.expect(404, 'GET', 'clusters/inside'));
    assert.deepEqual(await tenant.footprint(), NO_FOOTPRINT);
    await here.isRidOf(cluster.id);
  });
}
