// What a platform team does with the operator's chart, around a cluster that runs.
import assert from 'node:assert/strict';
import {Collector} from '../../harness/collector.ts';
import {until} from '../../harness/wait.ts';
import {run, settles} from '../harness/kubernetes.ts';
import {expose} from '../harness/network.ts';
import {startWriting, syncs} from '../harness/tenant.ts';

const KINDS = [
  ['HTTPRoute', 'gateway.networking.k8s.io'],
  ['ListenerSet', 'gateway.networking.k8s.io'],
  ['PodMonitor', 'monitoring.coreos.com'],
];

/** Other projects' kinds, with any fields, unless the real ones are installed. No controller serves them. */
export async function declareKinds(here, kinds = KINDS) {
  for (const [kind, group] of kinds) {
    const plural = `${kind.toLowerCase()}s`;
    const name = `${plural}.${group}`;
    if (await here.kubectl(['get', `crd/${name}`, '--ignore-not-found'])) continue;
    const schema = {openAPIV3Schema: {type: 'object', 'x-kubernetes-preserve-unknown-fields': true}};
    const versions = [{name: 'v1', served: true, storage: true, schema}];
    await here.apply({
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: {name, annotations: {'api-approved.kubernetes.io': 'unapproved, for a test'}},
      spec: {group, scope: 'Namespaced', names: {kind, plural}, versions},
    });
    await here.kubectl(['wait', '--for=condition=Established', '--timeout=5m', `crd/${name}`]);
  }
}

export async function platform(t, {here, values, tenant, url}) {
  // It lasts as long as the pods that export to it.
  const collector = await new Collector().start(t);
  const {url: collectorUrl} = await expose(t, collector.url);

  await t.test('helm uninstall is refused, and the cluster goes on serving', async t => {
    const helm = (...args) => run('helm', [...args, '--namespace', here.name], {env: here.env});
    await assert.rejects(helm('uninstall', 'syncline'), /still has clusters, such as shop/);
    await syncs(t, tenant, url);
    const {revision} = JSON.parse(await helm('history', 'syncline', '--output=json')).at(-1);
    await helm('rollback', 'syncline', String(revision));
  });

  await t.test("the chart's additions reach a running cluster's pods, once what they name exists", async t => {
    const extraEnv = [
      {name: 'OTEL_EXPORTER_OTLP_ENDPOINT', valueFrom: {secretKeyRef: {name: 'otlp', key: 'url'}}},
      {name: 'OTEL_METRIC_EXPORT_INTERVAL', value: '2000'},
    ];
    const [before, writer] = await Promise.all([here.pods('shop'), startWriting(t, tenant, url), declareKinds(here)]);
    await here.helm('upgrade', 'syncline-operator', {
      ...values,
      clusters: {...values.clusters, extraEnv, monitoringNamespaces: ['monitoring']},
      gateway: {...values.gateway, urlTemplate: 'https://sync.test/{id}'},
      gatewayApi: {enabled: true, name: 'public'},
      monitoring: {podMonitor: true},
    });
    await settles(async () =>
      assert.match((await here.get('synccluster/shop')).status.reason, /key url of the Secret otlp/),
    );
    assert.deepEqual(await here.pods('shop'), before);

    await here.secret('otlp', {url: collectorUrl});
    const exports = role => collector.metrics[`syncline-${role}`]?.has('syncline.ready');
    await until('both nodes to export their metrics', () => exports('coordinator') && exports('worker'));
    await settles(async () => {
      const pods = await here.pods('shop');
      assert.deepEqual(Object.keys(pods), Object.keys(before));
      for (const name of Object.keys(pods)) assert.notEqual(pods[name], before[name]);
    });
    await here.reaches('shop', 'ready');
    await writer.finish();

    const scrape = async selector => {
      const read = ({metadata, spec}) => {
        const {containerPort} = spec.containers[0].ports.find(({name}) => name === 'metrics');
        const path = `/api/v1/namespaces/${here.name}/pods/${metadata.name}:${containerPort}/proxy/metrics`;
        return here.kubectl(['get', `--raw=${path}`]);
      };
      return (await Promise.all((await here.get('pods', `--selector=${selector}`)).map(read))).join('\n');
    };
    await settles(async () => assert.match(await scrape('syncline.dev/role=worker'), /^syncline_ready 1/m));
    await settles(async () =>
      assert.match(
        await scrape('app.kubernetes.io/component=operator'),
        /^syncline_operator_cluster\{.*cluster="shop".*\} 1/m,
      ),
    );
  });

  await t.test('a domain gets a listener and a route, which go with it', async () => {
    const routing = () => here.get('ingresses,listenersets,httproutes', '--selector=syncline.dev/cluster=shop');
    await here.patch('synccluster/shop', {spec: {domains: [{name: 'sync.shop.test', tlsSecret: 'mine'}]}});
    const [listeners, route] = await settles(async () => {
      const objects = await routing();
      assert.deepEqual(
        objects.map(({kind}) => kind),
        ['ListenerSet', 'HTTPRoute'],
      );
      return objects;
    });
    assert.equal(listeners.spec.listeners[0].tls.certificateRefs[0].name, 'mine');
    assert.equal(route.spec.parentRefs[0].name, listeners.metadata.name);
    assert.equal(route.spec.rules[0].backendRefs[0].name, 'syncline-gateway');
    await here.patch('synccluster/shop', {spec: {domains: []}});
    await settles(async () => assert.deepEqual(await routing(), []));
  });
}
