// What the charts render, with no Kubernetes.
import assert from 'node:assert/strict';
import {writeFileSync} from 'node:fs';
import {networkInterfaces} from 'node:os';
import {join} from 'node:path';
import {describe, test} from 'node:test';
import {render, variablesOf} from '../harness/charts.ts';
import {allTasks, startStack} from '../harness/index.ts';
import {Process, SYNCLINE} from '../harness/process.ts';
import {temporaryFolder} from '../harness/scope.ts';
import {behindTls, selfSigned} from '../harness/tls.ts';

const OPERATOR = 'syncline-operator';
const URL_TEMPLATE = {urlTemplate: 'https://{id}.sync.test'};
const DIGEST = `sha256:${'ab'.repeat(32)}`;
const PLACEMENT = {
  nodeSelector: {pool: 'sync'},
  tolerations: [{key: 'sync', operator: 'Exists'}],
  affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: 'rack'}]}},
  priorityClassName: 'high',
};
const POD = {
  ...PLACEMENT,
  podLabels: {team: 'data', 'app.kubernetes.io/component': 'other'},
  podAnnotations: {note: 'a: "b"\n{{ c }}'},
  extraEnv: [
    {name: 'ZERO_LOG_FORMAT', value: 'text'},
    {name: 'OTEL_EXPORTER_OTLP_HEADERS', valueFrom: {secretKeyRef: {name: 'otlp', key: 'headers'}}},
  ],
  serviceAccount: {annotations: {role: 'reader'}},
};
const EVERY_POD = {
  image: {repository: 'syncline', digest: DIGEST, pullSecrets: ['registry']},
  caBundle: {configMap: 'roots', key: 'all.pem'},
  commonLabels: {owner: 'platform'},
};
const GATEWAY_API = {enabled: true, name: 'public', namespace: 'edge'};

/** Each chart, with a function that renders it with these values for the pods that clients reach. */
const CHARTS = [
  ['syncline', (serving, more) => render('syncline', {...serving, ...more})],
  [
    OPERATOR,
    (serving, more) => {
      const {service: _service, autoscaling: _autoscaling, ...operator} = serving;
      return render(OPERATOR, {operator, gateway: {...URL_TEMPLATE, ...serving}, ...more});
    },
  ],
];

for (const [name, renderWith] of CHARTS) {
  describe(`the chart ${name}`, {concurrency: 2}, () => {
    test('gives every pod what a platform asks of it', async () => {
      const own = {
        resources: {requests: {cpu: '2'}},
        topologySpreadConstraints: [{topologyKey: 'rack', maxSkew: 2, whenUnsatisfiable: 'DoNotSchedule'}],
        extraVolumes: [{name: 'more', emptyDir: {}}],
        extraVolumeMounts: [{name: 'more', mountPath: '/more'}],
      };
      const extra = {apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'mine', labels: {owner: 'platform'}}};
      const {objects, pods, one} = await renderWith({...POD, ...own}, {...EVERY_POD, extraObjects: [extra]});
      assert.equal(pods.length, name === OPERATOR ? 3 : 1);
      for (const {metadata, spec} of pods) {
        const [container] = spec.containers;
        for (const [field, value] of Object.entries(PLACEMENT)) assert.deepEqual(spec[field], value);
        assert.deepEqual(spec.topologySpreadConstraints, own.topologySpreadConstraints);
        assert.deepEqual([metadata.labels.team, metadata.labels.owner], ['data', 'platform']);
        assert.equal(metadata.labels['app.kubernetes.io/component'], container.name);
        assert.equal(metadata.annotations.note, POD.podAnnotations.note);
        assert.deepEqual(spec.imagePullSecrets, [{name: 'registry'}]);
        assert.ok(container.image.endsWith(`@${DIGEST}`));
        assert.equal(container.resources.requests.cpu, '2');
        assert.deepEqual(
          container.env.filter(variable => /LOG_FORMAT|OTEL/.test(variable.name)),
          POD.extraEnv,
        );
        assert.deepEqual(spec.volumes, [
          ...own.extraVolumes,
          {name: 'ca', configMap: {name: 'roots', items: [{key: 'all.pem', path: 'ca.crt'}]}},
        ]);
        assert.deepEqual(
          container.volumeMounts.map(mount => mount.name),
          ['more', 'ca'],
        );
        assert.deepEqual(one('ServiceAccount', spec.serviceAccountName).metadata.annotations, {role: 'reader'});
      }
      for (const {kind, metadata} of objects) assert.equal(metadata.labels.owner, 'platform', kind);
      assert.deepEqual(one('ConfigMap', 'mine'), extra);
    });

    test('leaves the number of pods to an autoscaler, and limits who may connect', async () => {
      const service = {
        type: 'LoadBalancer',
        loadBalancerSourceRanges: ['192.0.2.0/24'],
        externalTrafficPolicy: 'Local',
      };
      const {one} = await renderWith({autoscaling: {enabled: true, maxReplicas: 5}, service});
      const {scaleTargetRef, minReplicas, maxReplicas, metrics} = one('HorizontalPodAutoscaler').spec;
      const {replicas, template} = one('Deployment', scaleTargetRef.name).spec;
      assert.deepEqual([replicas, minReplicas, maxReplicas], [undefined, 2, 5]);
      assert.equal(metrics[0].containerResource.container, template.spec.containers[0].name);
      assert.partialDeepStrictEqual(one('Service', scaleTargetRef.name).spec, service);
      assert.equal((await renderWith({})).one('Deployment', scaleTargetRef.name).spec.replicas, 2);
    });

    test('routes its host by Ingress, by the Gateway API or by both', async () => {
      const ingress = {enabled: true, clusterIssuer: 'acme'};
      const {one, all} = await renderWith({}, {ingress, gatewayApi: GATEWAY_API});
      const [{metadata, spec}, route] = [one('Ingress'), one('HTTPRoute').spec];
      assert.equal(metadata.annotations['cert-manager.io/cluster-issuer'], 'acme');
      assert.deepEqual(route, {
        parentRefs: [{name: 'public', namespace: 'edge', port: 443}],
        hostnames: [spec.rules[0].host],
        rules: [{backendRefs: [{name: one('Service').metadata.name, port: 80}], timeouts: {request: '0s'}}],
      });
      assert.equal(spec.rules[0].host, name === OPERATOR ? '*.sync.test' : 'api.test');
      assert.deepEqual(all('ClusterRole'), []);

      const alone = await renderWith({}, {gatewayApi: {enabled: true, name: 'public', sectionName: 'tls'}});
      assert.deepEqual(alone.one('HTTPRoute').spec.parentRefs, [
        {name: 'public', namespace: 'here', sectionName: 'tls'},
      ]);
      assert.deepEqual(alone.all('Ingress'), []);
    });

    test("fits each cloud's timeouts and health checks, unless they are given", async () => {
      const on = (loadBalancer, annotations = {}) =>
        renderWith({}, {loadBalancer, ingress: {enabled: true, annotations}, gatewayApi: GATEWAY_API});
      const gke = await on('gke');
      const service = gke.one('Service').metadata;
      const config = JSON.parse(service.annotations['cloud.google.com/backend-config']).default;
      assert.equal(gke.one('BackendConfig', config).spec.timeoutSec, 86_400);
      assert.equal(gke.one('GCPBackendPolicy').spec.default.timeoutSec, 86_400);
      assert.equal(gke.one('HealthCheckPolicy').spec.targetRef.name, service.name);
      assert.equal(gke.one('HTTPRoute').spec.rules[0].timeouts, undefined);

      const annotationsOn = async (...args) => (await on(...args)).one('Ingress').metadata.annotations;
      const timeout = 'appgw.ingress.kubernetes.io/request-timeout';
      assert.equal((await annotationsOn('azure'))[timeout], '300');
      assert.equal((await annotationsOn('azure', {[timeout]: '900'}))[timeout], '900');
      assert.equal((await annotationsOn('aws'))['alb.ingress.kubernetes.io/healthcheck-path'], '/readyz');
    });

    test('refuses mistakes, and names them', async () => {
      for (const [pods, values, error] of [
        [{}, {ingres: {}}, /ingres\b/],
        [{}, {image: {}}, /repository/],
        [{}, {image: {repository: 'syncline:0.1.0'}}, /takes no tag/],
        [{}, {image: {repository: 'syncline', digest: 'latest'}}, /digest/],
        [{}, {gatewayApi: {enabled: true}}, /needs gatewayApi\.name/],
        [{}, {loadBalancer: 'gcp'}, /loadBalancer/],
        [{service: {loadBalancerSourceRanges: ['10.0.0.0/8']}}, {}, /only a Service of type LoadBalancer/],
        [{autoscaling: {enabled: true, maxReplicas: 1}}, {}, /must not exceed/],
      ])
        await assert.rejects(renderWith(pods, values), error);
      const {pods} = await renderWith({}, {image: {repository: 'registry.test:5000/syncline'}});
      assert.match(pods[0].spec.containers[0].image, /:5000\/syncline:\d/);
    });
  });
}

test('with existing Secrets, the charts hold no secret and render the same twice', async () => {
  const api = () => render('syncline', {existingKeysSecret: 'keys'});
  const [first, second] = [await api(), await api()];
  assert.deepEqual([first.objects, first.all('Secret')], [second.objects, []]);
  const secretsOf = ({spec}) => spec.template.spec.containers[0].envFrom.map(({secretRef}) => secretRef.name);
  assert.deepEqual(secretsOf(first.one('Deployment')), ['keys', 'settings']);

  const location = () => render(OPERATOR, {controlPlane: {url: 'https://api.test', existingSecret: 'enrolment'}});
  const {objects, one} = await location();
  assert.deepEqual(objects, (await location()).objects);
  assert.deepEqual(Object.keys(one('Secret').data), ['SYNCLINE_API_URL', 'SYNCLINE_OPERATOR_SETTINGS']);
  assert.deepEqual(secretsOf(one('Deployment', OPERATOR)), ['enrolment', OPERATOR]);
});

test("the API keeps its namespace's default account until it needs its own, and needs a whole host", async () => {
  const {pods, all} = await render('syncline');
  assert.deepEqual([pods[0].spec.serviceAccountName, all('ServiceAccount')], ['default', []]);
  await assert.rejects(render('syncline', {publicUrl: 'https://api.test/syncline'}), /with no path/);
});

test("the operator accepts all that the chart says of tenants' pods", async t => {
  const resources = {small: {requests: {cpu: 0.5}, limits: {'ephemeral-storage': '1Gi'}}};
  const extraEgress = [{ports: [{port: 4318}]}];
  const {settings} = await render(OPERATOR, {
    ...EVERY_POD,
    region: {enabled: true, deniedRanges: ['2600:1::/56'], extraEgress},
    gateway: URL_TEMPLATE,
    gatewayApi: {...GATEWAY_API, listenerSets: false},
    clusters: {...POD, resources, monitoringNamespaces: ['monitoring']},
    monitoring: {podMonitor: true},
  });
  const {podLabels, podAnnotations, extraEnv} = POD;
  assert.partialDeepStrictEqual(JSON.parse(settings()), {
    ...PLACEMENT,
    extraEgress,
    image: {digest: DIGEST, pullSecrets: ['registry']},
    region: {deniedRanges: ['2600:1::/56']},
    gatewayApi: {listenerSets: false, besideIngress: false},
    pods: {
      podLabels,
      podAnnotations,
      extraEnv,
      resources,
      caBundle: {name: 'roots', key: 'all.pem'},
      serviceAccountAnnotations: {role: 'reader'},
      metricsPort: true,
    },
  });
  const env = {SYNCLINE_OPERATOR_SETTINGS: settings(), KUBECONFIG: join(temporaryFolder(t), 'none')};
  await new Process(t, SYNCLINE, ['operator', '--check-uninstall'], env).printed(/cannot find Kubernetes/);
});

test("by default the chart adds nothing to tenants' pods, and the gateway may write only wake requests", async () => {
  const {settings, one} = await render(OPERATOR);
  assert.deepEqual(Object.keys(JSON.parse(settings())), ['image', 'ingress', 'namespace', 'urlTemplate']);
  assert.deepEqual(
    one('Role', 'syncline-gateway').rules.filter(({verbs}) => verbs.join() !== 'list,watch'),
    [{apiGroups: ['syncline.dev'], resources: ['syncknocks/status'], verbs: ['patch']}],
  );
  assert.doesNotMatch(JSON.stringify(one('Role', OPERATOR).rules), /serviceaccounts|httproutes/);
});

test("the operator's chart refuses what would be unsafe or could not work", async () => {
  for (const [values, error] of [
    [{region: {enabled: true}}, /must not share an origin/],
    [{region: {deniedRanges: ['my-vpc']}}, /deniedRanges/],
    [{controlPlane: {url: 'http://api.test'}}, /controlPlane\.insecure/],
    [{monitoring: {podMonitor: true}}, /clusters\.monitoringNamespaces/],
    [{clusters: {resources: {small: {limits: {memory: '9Gi'}}}}}, /memory/],
    [{clusters: {extraEnv: [{name: 'PORT', value: 1}]}}, /extraEnv/],
    [{gateway: {}, gatewayApi: GATEWAY_API}, /gateway\.urlTemplate/],
  ])
    await assert.rejects(render(OPERATOR, values), error);
});

test('the addresses that the charts listen on serve IPv4 and IPv6', async t => {
  const [api, {pods, one}] = [await render('syncline'), await render(OPERATOR)];
  const {args} = one('Deployment', 'syncline-gateway').spec.template.spec.containers[0];
  const variables = [...api.pods, ...pods].flatMap(pod => Object.entries(variablesOf(pod)));
  const addresses = [
    args.find(arg => arg.startsWith('--listen=')).split('=')[1],
    ...variables.filter(([name]) => name.endsWith('_LISTEN')).map(([, address]) => address),
  ];
  const [anyPort, ...others] = new Set(addresses.map(address => address.replace(/\d+$/, '0')));
  assert.deepEqual(others, []);

  const routes = join(temporaryFolder(t), 'routes.json');
  writeFileSync(routes, '{}');
  const env = {SYNCLINE_LISTEN: anyPort, SYNCLINE_METRICS_LISTEN: anyPort, SYNCLINE_DRAIN_NOTICE_SECONDS: '0'};
  const gateway = new Process(t, SYNCLINE, ['gateway', '--routes', routes], env);
  const {port} = new URL(await gateway.address());
  const [, metricsPort] = await gateway.printed(/metrics are at \S+:(\d+)\/metrics/);
  const hasIPv6 = Object.values(networkInterfaces()).some(all => all.some(({address}) => address === '::1'));
  if (!hasIPv6) t.diagnostic('IPv6 was NOT checked: this machine has none, so it shows the fallback to IPv4.');
  for (const host of hasIPv6 ? ['127.0.0.1', '[::1]'] : ['127.0.0.1'])
    for (const path of [`${port}/readyz`, `${metricsPort}/metrics`])
      assert.equal((await fetch(`http://${host}:${path}`)).status, 200);
});

test('a certificate in the CA bundle is trusted', async t => {
  const [pod] = (await render('syncline', EVERY_POD)).pods;
  const {app, engine, connect} = await startStack(t, {start: false});
  const identity = selfSigned('-addext', 'basicConstraints=CA:FALSE');
  const [secure, folder] = [await behindTls(t, app.url, identity), temporaryFolder(t)];
  writeFileSync(join(folder, pod.spec.volumes[0].configMap.items[0].path), identity.cert);
  engine.env.SSL_CERT_DIR = variablesOf(pod).SSL_CERT_DIR.replace(
    pod.spec.containers[0].volumeMounts[0].mountPath,
    folder,
  );
  engine.env.ZERO_QUERY_URL = `${secure.url}/query`;
  await engine.start();
  await (await connect()).load(allTasks);
});

test('a gateway that ends TLS gets a Service that keeps client addresses, and only its own Secret', async () => {
  const withTls = (tls: object, more = {}) =>
    render(OPERATOR, {gateway: {...URL_TEMPLATE, tls: {enabled: true, ...tls}}, ...more});
  const {one, all, settings} = await withTls({clusterIssuer: 'acme'}, {region: {enabled: true}});
  const {type, externalTrafficPolicy, ports} = one('Service', 'syncline-gateway-tls').spec;
  assert.deepEqual([type, externalTrafficPolicy, ports.map(({port}) => port)], ['LoadBalancer', 'Local', [443, 80]]);
  assert.equal(one('Service', 'syncline-gateway').spec.type, 'ClusterIP');
  const {dnsNames, secretName} = one('Certificate').spec;
  assert.deepEqual(dnsNames, ['*.sync.test']);
  assert.deepEqual(one('Role', 'syncline-gateway-tls').rules[0].resourceNames, [secretName]);
  assert.ok(!JSON.stringify(all('ClusterRole')).includes('rolebindings'));
  assert.equal(JSON.parse(settings()).gatewayTls.clusterIssuer, 'acme');

  const proxied = await withTls({
    secret: 'own',
    proxyProtocol: ['10.0.0.0/16'],
    service: {externalTrafficPolicy: 'Cluster'},
  });
  const {args} = proxied.one('Deployment', 'syncline-gateway').spec.template.spec.containers[0];
  assert.deepEqual(args.slice(-2), ['--certificate-secret=here/own', '--proxy-protocol=10.0.0.0/16']);
  assert.deepEqual(proxied.all('Certificate'), []);
  await assert.rejects(withTls({}), /needs a certificate/);
  await assert.rejects(withTls({secret: 'own', service: {externalTrafficPolicy: 'Cluster'}}), /nodes' addresses/);
});
