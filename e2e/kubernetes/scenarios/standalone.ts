// The operator's chart with no control plane, and a SyncCluster written by hand.
import assert from 'node:assert/strict';
import {isReset} from '../../harness/index.ts';
import {Process} from '../../harness/process.ts';
import {Namespace, settles, setting} from '../harness/kubernetes.ts';
import {NO_FOOTPRINT, startTenant, startWriting, syncs} from '../harness/tenant.ts';
import {gatewayTls} from './gateway-tls.ts';
import {platform} from './platform.ts';

export async function standalone(t) {
  const here = await new Namespace(setting('E2E_VPC_KUBECONFIG'), 'gitops').create(t);
  const storageClass = 'standard';
  const values = {
    image: {repository: setting('E2E_IMAGE')},
    clusters: {storageClass},
    gateway: {replicas: 1, service: {type: 'NodePort'}},
  };
  const [tenant] = await Promise.all([startTenant(t), here.helm('install', 'syncline-operator', values)]);
  const url = `${await here.nodePortUrl('syncline-gateway')}/shop`;
  const {query_url, mutate_url} = tenant.endpoints;
  const write = (spec = {}, name = 'shop') =>
    here.apply({
      apiVersion: 'syncline.dev/v1alpha1',
      kind: 'SyncCluster',
      metadata: {name},
      spec: {upstreamSecret: 'database', query: {url: query_url}, mutate: {url: mutate_url}, storageGiB: 2, ...spec},
    });
  const change = spec => here.patch('synccluster/shop', {spec});
  const own = '--selector=syncline.dev/cluster=shop';

  await t.test('a cluster says that its Secret is missing, and syncs once that is there', async t => {
    await write();
    assert.match((await here.reaches('shop', 'degraded')).reason, /No Secret database/);
    await here.secret('database', {upstream_url: `${tenant.upstream.url}\n`});
    const {conditions} = await here.reaches('shop', 'ready');
    assert.deepEqual(
      conditions.map(({type, status}) => `${type}=${status}`),
      ['Ready=True', 'Progressing=False', 'Degraded=False'],
    );
    assert.match(await here.kubectl(['get', 'syncclusters']), /PHASE +WORKERS +VERSION.*\nshop +ready +1 +\d/);
    await settles(async () => assert.match(await here.kubectl(['events', '--for=synccluster/shop']), /is ready/));
    for (const {spec} of await here.get('pods', own)) assert.ok(spec.volumes.every(volume => !volume.projected));
    await syncs(t, tenant, url);
  });

  await t.test('the gateway ends TLS, and may read no Secret but the certificates', () => gatewayTls({here, values}));

  await t.test('the schema refuses mistakes and names them', async () => {
    await assert.rejects(write({}, 'my-shop'), /lower-case letters and digits/);
    await assert.rejects(write({workers: {min: 3, max: 2}}), /must not exceed/);
    await assert.rejects(write({storageGiB: 1}), /not shrink/);
    await assert.rejects(write({appId: 'other'}), /cannot change/);
    for (const historyHours of [0, 87_660]) await assert.rejects(write({historyHours}), /historyHours/);
    await assert.rejects(write({walLimitBytes: 1000}), /walLimitBytes/);
  });

  await t.test('an upgraded operator repairs drift, and changes nothing else', async () => {
    const versions = async () => {
      const objects = await here.get('secrets,services,pvc,networkpolicies,statefulsets', own);
      const edition = ({generation, resourceVersion}) => generation ?? resourceVersion;
      return {pods: await here.pods('shop'), objects: objects.map(({metadata}) => [metadata.name, edition(metadata)])};
    };
    const before = await versions();
    const upgrade = {...values, image: {...values.image, tag: '99.0.0'}};
    await here.helm('upgrade', 'syncline-operator', upgrade);
    await settles(async () => {
      const operators = await here.get('pods', '--selector=app.kubernetes.io/component=operator');
      const {holderIdentity} = (await here.get('lease/syncline-operator')).spec;
      assert.ok(operators.every(({spec}) => spec.containers[0].image.endsWith(':99.0.0')));
      assert.ok(operators.some(({metadata}) => metadata.name === holderIdentity));
    });
    await here.patch('pdb/sync-shop-worker', {spec: {maxUnavailable: 7}});
    await settles(async () => assert.equal((await here.get('pdb/sync-shop-worker')).spec.maxUnavailable, 1));
    await here.delete('pdb/sync-shop-worker');
    await settles(() => here.get('pdb/sync-shop-worker'));
    assert.deepEqual(await versions(), before);
  });

  await t.test('a changed Secret and larger volumes, together, replace the worker after adding one', async t => {
    const before = await here.pods('shop');
    const writer = await startWriting(t, tenant, url);
    const line = '{.metadata.name} {.status.containerStatuses[0].ready} {.metadata.deletionTimestamp}{"\\n"}';
    const watch = ['get', 'pods', own, `--namespace=${here.name}`, '--watch', `--output=jsonpath=${line}`];
    const history = new Process(t, 'kubectl', watch, here.env);
    await history.printed(/worker-0 true/);
    await here.secret('database', {upstream_url: tenant.upstream.url, mutate_api_key: 'new-key'});
    await change({storageGiB: 3});
    const after = await settles(async () => {
      const pods = await here.pods('shop');
      assert.deepEqual(Object.keys(pods), ['coordinator-0', 'worker-0']);
      assert.notEqual(pods['worker-0'], before['worker-0']);
      return pods;
    });
    assert.equal(after['coordinator-0'], before['coordinator-0']);
    await writer.finish();
    assert.equal(tenant.app.callsTo('mutate').at(-1).headers['x-api-key'], 'new-key');
    await history.printed(/worker-0 \S+ \d/);
    assert.match(history.output.split(/worker-0 \S+ \d/)[0], /worker-1 true/);

    // The class refused to grow the volumes, which held nothing else up.
    assert.match((await here.reaches('shop', 'degraded')).reason, /PersistentVolumeClaim/);
    await here.patch(`storageclass/${storageClass}`, {allowVolumeExpansion: true});
    await here.reaches('shop', 'ready');
    const sizes = (await here.get('pvc', own)).map(({spec}) => spec.resources.requests.storage);
    assert.deepEqual(new Set(sizes), new Set(['3Gi']));
  });

  await t.test('a typo in the Secret is not applied, and the old settings go on serving', async t => {
    const before = await here.pods('shop');
    const values = {upstream_url: tenant.upstream.url, mutate_api_key: 'new-key'};
    await here.secret('database', {...values, upstream_url: `${tenant.upstream.url}x`});
    assert.match((await here.reaches('shop', 'degraded')).reason, /not applied.*database.*syncline\.dev\/force/s);
    await (await startWriting(t, tenant, url)).finish();
    await here.secret('database', values);
    await here.reaches('shop', 'ready');
    assert.deepEqual(await here.pods('shop'), before);
  });

  await t.test('a resync is reported in an event', async () => {
    await change({resyncs: 1});
    const events = () => here.kubectl(['events', '--for=synccluster/shop']);
    await settles(async () => assert.match(await events(), /Recopy .*Copying every table again.*resync/));
    await here.reaches('shop', 'ready');
  });

  await platform(t, {here, values, tenant, url});

  await t.test('a standby takes over from a coordinator that loses its pod and its volume', async t => {
    await change({standby: true});
    await here.reaches('shop', 'ready');
    assert.equal((await here.get('pdb/sync-shop-coordinator')).spec.maxUnavailable, 1);
    const [writer, slots] = [await startWriting(t, tenant, url), await tenant.db.slots()];
    await here.delete('pvc/data-sync-shop-coordinator-0', 'pod/sync-shop-coordinator-0', '--now', '--wait=false');
    await settles(async () => assert.match(await here.kubectl(['logs', 'sync-shop-coordinator-1']), /taking over/));
    await writer.roundTrip();
    await settles(async () => assert.match(await here.kubectl(['logs', 'sync-shop-coordinator-1']), /is in step/));
    await here.reaches('shop', 'ready');
    await writer.finish();
    assert.deepEqual([await tenant.db.slots(), writer.client.proxy.pokes.slice(1).filter(isReset)], [slots, []]);
  });

  await t.test('a move to another database cleans the first', async t => {
    const other = await startTenant(t);
    await here.secret('database', {upstream_url: other.upstream.url});
    await settles(async () => assert.deepEqual(await other.footprint(), {slots: 1, publications: 1}));
    assert.deepEqual(await tenant.footprint(), NO_FOOTPRINT);

    await t.test('and a pause lets go of the second, and of the volumes', async () => {
      await change({paused: true});
      await here.reaches('shop', 'paused');
      assert.deepEqual(await other.footprint(), NO_FOOTPRINT);
      assert.deepEqual(await here.get('pods,pvc', own), []);
    });
  });

  await t.test("it resumes, and deleting its namespace, the operator's too, leaves nothing", async t => {
    await here.secret('database', {upstream_url: tenant.upstream.url});
    await change({paused: false});
    await here.reaches('shop', 'ready');
    await syncs(t, tenant, url);
    await here.delete(`namespace/${here.name}`);
    assert.deepEqual(await tenant.footprint(), NO_FOOTPRINT);
    await here.isRidOf('shop');
  });
}
