// Drained and dead machines and lost volumes, under an operator that has the rights of one namespace.
import assert from 'node:assert/strict';
import {rmSync} from 'node:fs';
import {join} from 'node:path';
import {isReset} from '../../harness/index.ts';
import {REPOSITORY} from '../../harness/process.ts';
import {Namespace, run, settles, setting} from '../harness/kubernetes.ts';
import {NO_FOOTPRINT, startTenant, startWriting, syncs} from '../harness/tenant.ts';

/** The taint of the machine that fails. */
const JOINED = 'test-cluster/joined';
/** The label of the machines that these tests' clusters may use. */
const ALLOWED = 'test-cluster/healing';
const ZONE = 'topology.kubernetes.io/zone';
const ACTIVE_SLOTS = 'select slot_name from pg_replication_slots where active and database = current_database()';
const IDS = ['drained', 'stranded', 'paused', 'deleted'];

const secondsSince = (start: number) => ((performance.now() - start) / 1000).toFixed(0);

/** Starts a pod that takes the machine's spare CPU and that of one `small` node, which is preempted. */
async function crowdOutOnePod(here: Namespace, machine: string) {
  const cores = Number((await here.get(`node/${machine}`)).status.allocatable.cpu);
  const nodes = await here.get('pods', `--field-selector=spec.nodeName=${machine}`);
  const metadata = {name: 'crowd'};
  await here.apply({apiVersion: 'scheduling.k8s.io/v1', kind: 'PriorityClass', metadata, value: 1});
  const millicores = parseInt(nodes[0].spec.containers[0].resources.requests.cpu);
  const container = {
    name: 'crowd',
    image: 'localhost/pause:1',
    resources: {requests: {cpu: `${cores * 1000 - (nodes.length - 1) * millicores}m`}},
    securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: ['ALL']}},
  };
  const spec = {
    priorityClassName: 'crowd',
    nodeSelector: {'kubernetes.io/hostname': machine},
    tolerations: [{key: JOINED, operator: 'Exists'}],
    securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: 'RuntimeDefault'}},
    containers: [container],
  };
  await settles(() => here.apply({apiVersion: 'v1', kind: 'Pod', metadata, spec}));
}

export async function healing(t) {
  if (!process.env.E2E_LOCAL_CLUSTERS) return t.skip('needs cluster.sh');
  const doomedState = join(setting('E2E_LOCAL_CLUSTERS'), 'doomed');
  const cable = (verb: string) => run(join(REPOSITORY, 'e2e/kubernetes/cluster.sh'), [doomedState, 'cable', verb]);
  const here = await new Namespace(setting('E2E_VPC_KUBECONFIG'), 'healing').create(t);
  const machines = await here.get('nodes');
  const [doomed, sound] = [true, false].map(
    joined => machines.find(({spec}) => Boolean(spec.taints?.some(({key}) => key === JOINED)) === joined).metadata.name,
  );
  await here.kubectl(['label', 'node', doomed, `${ALLOWED}=yes`, `${ZONE}=a`]);
  await here.kubectl(['label', 'node', sound, `${ZONE}=b`]);
  await here.helm('install', 'syncline-operator', {
    image: {repository: setting('E2E_IMAGE')},
    gateway: {replicas: 1, service: {type: 'NodePort'}},
    clusters: {nodeSelector: {[ALLOWED]: 'yes'}, tolerations: [{key: JOINED, operator: 'Exists'}]},
  });
  const gateway = await here.nodePortUrl('syncline-gateway');

  async function start(id: string, settings = {}) {
    const tenant = await startTenant(t);
    const {query_url, mutate_url} = tenant.endpoints;
    await here.secret(id, {upstream_url: tenant.upstream.url});
    await here.apply({
      apiVersion: 'syncline.dev/v1alpha1',
      kind: 'SyncCluster',
      metadata: {name: id},
      spec: {upstreamSecret: id, query: {url: query_url}, mutate: {url: mutate_url}, ...settings},
    });
    await here.reaches(id, 'ready');
    return {...tenant, url: `${gateway}/${id}`};
  }
  const machineOf = async (pod: string) => (await here.get(`pod/sync-${pod}`)).spec.nodeName;
  const volumeOf = async (pod: string) => (await here.get(`pvc/data-sync-${pod}`)).spec.volumeName;
  const tells = (id: string, event: RegExp) =>
    settles(async () => assert.match(await here.kubectl(['events', `--for=synccluster/${id}`]), event));
  const says = (id: string, reason: RegExp) =>
    settles(async () => assert.match((await here.get(`synccluster/${id}`)).status.reason ?? '', reason));

  const [drained, stranded, paused, deleted] = await Promise.all(IDS.map(id => start(id)));
  await here.kubectl(['label', 'node', sound, `${ALLOWED}=yes`]);

  await t.test("an only worker serves through its eviction, and leaves its volume's machine", async t => {
    const writer = await startWriting(t, drained, drained.url);
    const pod = 'sync-drained-worker-0';
    await here.kubectl(['cordon', doomed]);
    // It keeps the spare from starting, for as long as the test needs.
    await here.kubectl(['label', 'node', sound, `${ALLOWED}-`]);
    const eviction = JSON.stringify({apiVersion: 'policy/v1', kind: 'Eviction', metadata: {name: pod}});
    await here.kubectl(['create', `--raw=/api/v1/namespaces/healing/pods/${pod}/eviction`, '--filename=-'], eviction);
    await settles(() => here.get('pod/sync-drained-worker-1'));
    await syncs(t, drained, drained.url);
    assert.ok((await here.get(`pod/${pod}`)).metadata.deletionTimestamp);
    assert.equal(writer.client.proxy.connections.length, 1);

    await here.kubectl(['label', 'node', sound, `${ALLOWED}=yes`]);
    await settles(async () => {
      assert.equal(await machineOf('drained-worker-0'), sound);
      assert.deepEqual(Object.keys(await here.pods('drained')), ['coordinator-0', 'worker-0']);
    });
    await here.reaches('drained', 'ready');
    await writer.finish();
  });

  await t.test('a volume that is gone is replaced, while a pod that lacks CPU keeps its own', async t => {
    const volumes = async () => (await here.get('pvc')).map(({spec}) => spec.volumeName);
    const lost = await volumeOf('drained-worker-0');
    // The spare's claim goes after its pod.
    await settles(async () => assert.equal((await volumes()).length, 2 * IDS.length));
    const kept = (await volumes()).filter(volume => volume !== lost);
    await here.kubectl(['uncordon', doomed]);
    await crowdOutOnePod(here, doomed);
    await settles(async () => assert.match(await here.kubectl(['events']), /FailedScheduling .*Insufficient cpu/));

    rmSync((await here.get(`pv/${lost}`)).spec.local.path, {recursive: true, maxRetries: 5});
    const start = performance.now();
    await settles(async () => assert.ok(![lost, undefined].includes(await volumeOf('drained-worker-0'))));
    t.diagnostic(`From the loss until a new volume: ${secondsSince(start)} s`);
    await tells('drained', /Giving up worker-0 .* cannot be mounted or written/);

    await here.delete('pod/crowd', 'priorityclass/crowd', '--now');
    for (const id of IDS) await here.reaches(id, 'ready');
    assert.deepEqual(new Set(kept).difference(new Set(await volumes())), new Set());
  });

  const paired = await start('paired', {standby: true});
  const pairedSlots = await paired.db.slots();
  await t.test('a coordinator and its standby are in different zones', async () => {
    const machines = await Promise.all([0, 1].map(ordinal => machineOf(`paired-coordinator-${ordinal}`)));
    assert.deepEqual(new Set(machines), new Set([doomed, sound]));
  });

  await t.test('a machine is cut off', {concurrency: true}, async t => {
    const [survivor, moved] = await Promise.all([drained, stranded].map(it => startWriting(t, it, it.url)));
    const [pods, volume] = [await here.pods('drained'), await volumeOf('drained-coordinator-0')];
    await cable('cut');
    const cut = performance.now();

    await Promise.all([
      t.test('its coordinator is replaced, while the worker serves on', async t => {
        await says('drained', /^The coordinator /);
        await survivor.roundTrip();
        t.diagnostic(`From the cut until a write came back: ${secondsSince(cut)} s`);
        await survivor.finish();
        await here.reaches('drained', 'ready');
        assert.equal(await machineOf('drained-coordinator-0'), sound);
        assert.notEqual(await volumeOf('drained-coordinator-0'), volume);
        assert.equal((await here.pods('drained'))['worker-0'], pods['worker-0']);
        await tells('drained', /Giving up coordinator-0 .* machine that has stopped responding/);
      }),
      t.test('a cluster that had every node there comes back', async t => {
        await moved.roundTrip();
        t.diagnostic(`From the cut until a write came back: ${secondsSince(cut)} s`);
        await moved.finish();
        await here.reaches('stranded', 'ready');
      }),
      t.test('a pair keeps its slot, and is whole again', async t => {
        await settles(async () => {
          for (const node of ['coordinator-0', 'coordinator-1', 'worker-0']) {
            assert.equal(await machineOf(`paired-${node}`), sound);
          }
        });
        await here.reaches('paired', 'ready');
        await syncs(t, paired, paired.url);
        assert.deepEqual(await paired.db.slots(), pairedSlots);
      }),
      t.test('a pause lets go of the database', async t => {
        await here.patch('synccluster/paused', {spec: {paused: true}});
        await here.reaches('paused', 'paused');
        t.diagnostic(`From the cut until it was paused: ${secondsSince(cut)} s`);
        assert.deepEqual(await paused.footprint(), NO_FOOTPRINT);
      }),
      t.test('a deletion leaves nothing', async () => {
        await here.delete('synccluster/deleted', 'secret/deleted');
        assert.deepEqual(await deleted.footprint(), NO_FOOTPRINT);
        await here.isRidOf('deleted');
      }),
    ]);
  });

  await t.test('the machine comes back with its old nodes running, and they do no harm', async t => {
    const running = [drained, stranded, paired];
    const writers = await Promise.all(running.map(it => startWriting(t, it, it.url)));
    const slots = () => Promise.all(running.map(({db}) => db.column(ACTIVE_SLOTS)));
    const before = await slots();
    await cable('mend');
    await here.kubectl(['wait', '--for=condition=Ready', '--timeout=4m', `node/${doomed}`]);
    await Promise.all(writers.map(writer => writer.finish()));
    for (const {client} of writers) assert.deepEqual(client.proxy.pokes.slice(1).filter(isReset), []);
    assert.deepEqual(await slots(), before);
    assert.deepEqual([await paused.footprint(), await deleted.footprint()], [NO_FOOTPRINT, NO_FOOTPRINT]);
  });

  await here.delete(`namespace/${here.name}`, '--wait=false');
}
