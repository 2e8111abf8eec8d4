// The control plane and one region, installed with Helm behind an ingress controller.
import assert from 'node:assert/strict';
import {randomUUID} from 'node:crypto';
import {SECRET} from '../../harness/index.ts';
import {terminal} from '../../harness/terminal.ts';
import {eventually} from '../../harness/wait.ts';
import {Namespace, setting} from './kubernetes.ts';
import {HOST, expose, issueCertificate, startDnsServer, startIngressController} from './network.ts';
import {Database, sharedPostgres} from '../../harness/postgres.ts';
import type {Scope} from '../../harness/scope.ts';
import type {Tenant} from './tenant.ts';

/** The ingress controller runs outside the cluster, where it may be unable to reach pods. */
const SERVICE = {type: 'NodePort', annotations: {'traefik.ingress.kubernetes.io/service.nodeportlb': 'true'}};

export async function installService(t: Scope) {
  const kubeconfig = setting('E2E_REGION_KUBECONFIG');
  const [control, region, postgres, certificate, dns] = await Promise.all([
    new Namespace(kubeconfig, 'control').create(t),
    new Namespace(kubeconfig, 'region').create(t),
    sharedPostgres(),
    issueCertificate(t, ['api.syncline.test', '*.eu1.syncline.test', '*.shop.test']),
    startDnsServer(t),
  ]);
  await new Database(t, postgres.url).sql('create database control');
  const db = new Database(t, new URL('control', postgres.url).href);
  const [port, {url: databaseUrl}] = await Promise.all([startIngressController(t, control), expose(t, db.url)]);
  const url = `https://api.syncline.test:${port}`;
  const tls = {'tls.crt': certificate.cert, 'tls.key': certificate.key};
  await Promise.all([
    control.secret('settings', {
      SYNCLINE_DATABASE_URL: databaseUrl,
      SYNCLINE_SMTP_URL: 'stdout',
      SYNCLINE_OPEN_SIGNUP: 'true',
      SYNCLINE_DNS_SERVERS: dns.address,
    }),
    ...[control, region].map(namespace => namespace.secret('tls', tls, 'kubernetes.io/tls')),
    region.secret('registry', {'.dockerconfigjson': '{"auths": {}}'}, 'kubernetes.io/dockerconfigjson'),
    region.secret('otlp', {attributes: 'region=eu1', unread: SECRET}),
    region.apply({apiVersion: 'v1', kind: 'ConfigMap', metadata: {name: 'roots'}, data: {'ca.crt': certificate.ca}}),
  ]);

  const common = {image: {repository: setting('E2E_IMAGE')}, ingress: {enabled: true, tlsSecret: 'tls'}};
  const values = {...common, publicUrl: url, existingSecret: 'settings', replicas: 1, service: SERVICE};
  await control.helm('install', 'syncline', values);
  const urlTemplate = `https://{id}.eu1.syncline.test:${port}`;
  /** Runs `syncline staff`, and returns the token that it prints. */
  async function staff(...args: string[]) {
    const printed = await control.kubectl(['exec', 'deployment/syncline-api', '--', 'syncline', 'staff', ...args]);
    return printed.trim().split(/\s/).at(-1);
  }
  const enrolmentToken = await staff('location', 'eu1', '--jurisdiction=eu', `--url-template=${urlTemplate}`);
  await region.helm('install', 'syncline-operator', {
    ...common,
    image: {...common.image, pullSecrets: ['registry']},
    operator: {replicas: 1},
    caBundle: {configMap: 'roots'},
    clusters: {
      extraEnv: [{name: 'OTEL_RESOURCE_ATTRIBUTES', valueFrom: {secretKeyRef: {name: 'otlp', key: 'attributes'}}}],
      serviceAccount: {annotations: {role: 'reader'}},
    },
    ingress: {...common.ingress, clusterIssuer: 'absent'},
    controlPlane: {url: 'http://syncline-api.control', insecure: true, enrolmentToken},
    region: {enabled: true, allowedRanges: [`${HOST}/32`]},
    gateway: {urlTemplate, replicas: 1, service: SERVICE},
  });

  const org = await Organisation.signUp(url);
  await org.isConnected('eu1');
  const tenantNamespace = ({id}: {id: string}) => new Namespace(kubeconfig, `sync-${id}`);
  const apiUrl = await control.nodePortUrl('syncline-api');
  const cli = (t: Scope, token: string) => terminal(t, {SYNCLINE_API_URL: apiUrl, SYNCLINE_TOKEN: token});
  return {url, port, db, dns, certificate, tls, values, control, region, org, tenantNamespace, staff, cli};
}

class Organisation {
  url!: string;
  token?: string;

  static async signUp(url: string) {
    const org = Object.assign(new Organisation(), {url});
    // The ingress controller may not know the API yet.
    await eventually(() => org.expect(200, 'GET', '/readyz'));
    const account = {email: 'owner@example.com', password: `${SECRET}-owner`, org: 'acme'};
    org.token = (await org.expect(201, 'POST', '/v1/signup', account)).token;
    return org;
  }

  /** Makes a call, within the organisation unless the path starts with a slash, and returns the body. */
  async expect(status: number, method: string, path: string, body?: object) {
    const signedIn = this.token && {Authorization: `Bearer ${this.token}`};
    const headers: Record<string, string> = {'Content-Type': 'application/json', ...signedIn};
    if (signedIn && method === 'POST' && path[0] !== '/') headers['Idempotency-Key'] = randomUUID();
    const send = () =>
      fetch(new URL(path, `${this.url}/v1/orgs/acme/`), {method, headers, ...(body && {body: JSON.stringify(body)})});
    let response = await send();
    // Two clusters on a small machine can starve the API's pod, and then it asks to be tried again.
    for (let tries = 0; response.status === 503 && tries < 3; tries++) response = await send();
    const text = await response.text();
    assert.equal(response.status, status, `${method} ${path}: ${response.status} ${text}`);
    return response.headers.get('Content-Type')?.includes('json') ? JSON.parse(text) : text;
  }

  createCluster(name: string, {upstream, endpoints}: Tenant, more = {}) {
    return this.expect(201, 'POST', 'clusters', {
      name,
      location: 'eu1',
      upstream_url: upstream.url,
      ...endpoints,
      ...more,
    });
  }

  /** Waits until the cluster's status is about its current settings and has this phase, and returns the cluster. */
  reaches(name: string, phase: string, check = (_status: object) => {}) {
    return eventually(async () => {
      const cluster = await this.expect(200, 'GET', `clusters/${name}`);
      const {status, generation} = cluster;
      assert.deepEqual([status.phase, status.observed_generation], [phase, generation], JSON.stringify(status));
      check(status);
      return cluster;
    });
  }

  isConnected(location: string, expected = true) {
    return eventually(async () => {
      const {items} = await this.expect(200, 'GET', 'locations');
      assert.equal(items.find(({name}: {name: string}) => name === location).connected, expected);
    });
  }
}
