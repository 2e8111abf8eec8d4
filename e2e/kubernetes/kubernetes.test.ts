// Start it with run.sh.
import {before, describe, test} from 'node:test';
import {expectErrors} from '../harness/logs.ts';
import {WITH_RELEASES} from './harness/images.ts';
import {Namespace, chart, setting} from './harness/kubernetes.ts';
import {followPodLogs} from './harness/logs.ts';
import {installService} from './harness/service.ts';
import {customDomain} from './scenarios/domain.ts';
import {fleet} from './scenarios/fleet.ts';
import {healing} from './scenarios/healing.ts';
import {moving} from './scenarios/moving.ts';
import {recovery} from './scenarios/recovery.ts';
import {confinement, deletion, faults, firstCluster, neighbours} from './scenarios/region.ts';
import {regions} from './scenarios/regions.ts';
import {releases} from './scenarios/releases.ts';
import {standalone} from './scenarios/standalone.ts';
import {customerVpc} from './scenarios/vpc.ts';

const ONLY = process.env.E2E_ONLY;
const part = (...names) => ({skip: !names.includes(ONLY ?? names[0]) && 'E2E_ONLY names another part'});

const checkPodLogs = followPodLogs();

describe('on Kubernetes', {concurrency: true}, () => {
  // In the VPC an administrator does this, once. In the region, Helm does.
  before(async () => {
    const vpc = new Namespace(setting('E2E_VPC_KUBECONFIG'), 'default');
    await vpc.kubectl(['apply', '--server-side', `--filename=${chart('syncline-operator')}/crds`]);
    await vpc.kubectl(['wait', '--for=condition=Established', '--timeout=5m', 'crd', '--all']);
  });

  test('without a control plane', {concurrency: 1}, async t => {
    await t.test('a cluster that is written by hand', part('standalone'), standalone);
    await t.test('a cluster under load', part('fleet'), fleet);
  });

  test('when a machine or a volume is lost', {concurrency: 1, ...part('healing')}, healing);

  test('as a service', {concurrency: 5, ...part('service', 'releases', 'recovery', 'regions')}, async t => {
    const service = await installService(t);
    const spread = () => t.test('a cluster has a read location', {concurrency: 2}, t => regions(t, service));
    if (ONLY === 'regions') return spread();
    const tenant = await firstCluster(t, service);
    const restore = () => t.test('the control plane is restored from a backup', t => recovery(t, service, tenant));
    if (ONLY === 'recovery') return restore();
    const changes = Promise.all([
      t.test('of the releases that staff publish', {concurrency: 1, ...WITH_RELEASES}, t => releases(t, service)),
      t.test('a cluster moves', {concurrency: 1}, t => moving(t, service)),
    ]);
    if (ONLY === 'releases') return void (await changes);
    await t.test('a stock client syncs through the gateway, in a confined namespace', t =>
      confinement(t, service, tenant),
    );
    await Promise.all([
      t.test("in a customer's VPC", {concurrency: 1}, t => customerVpc(t, service)),
      spread(),
      t.test('beside another tenant', {concurrency: 1}, t => neighbours(t, service, tenant)),
    ]);
    await t.test('cookie sign-in works through a domain that DNS proves', t => customDomain(t, service, tenant));
    await changes;
    await t.test('under live writes, nothing is lost when', {concurrency: 1}, t => faults(t, service, tenant));
    await restore();
    await t.test('a deletion leaves no object, volume or slot', () => deletion(service, tenant));
  });
});

test('no pod logged a panic or an undeclared error', t => {
  // The tests' collector shares a busy process.
  expectErrors(t, /"target":"opentelemetry/);
  checkPodLogs(t);
});
