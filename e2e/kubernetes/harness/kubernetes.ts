import assert from 'node:assert/strict';
import {execFile} from 'node:child_process';
import {join} from 'node:path';
import {promisify} from 'node:util';
import {type Env, REPOSITORY} from '../../harness/process.ts';
import {type Scope, defer} from '../../harness/scope.ts';
import {DEADLINE_MS, eventually} from '../../harness/wait.ts';

export function setting(name: string) {
  assert.ok(process.env[name], `Set ${name}, or start the suite with e2e/kubernetes/run.sh.`);
  return process.env[name];
}

export const chart = (name: string) => join(REPOSITORY, 'helm', name);
const SMALL_REQUESTS = join(import.meta.dirname, 'small-requests.yaml');
const TIMEOUT = `--timeout=${DEADLINE_MS}ms`;
/** Each look at a cluster starts kubectl, which costs more than the pods under test do. */
const PAUSE_MS = 1500;

/** Runs a program to its end and returns its stdout. */
export async function run(program: string, args: string[], {input = '', env = {}}: {input?: string; env?: Env} = {}) {
  const options = {cwd: REPOSITORY, env: {...process.env, ...env}, maxBuffer: 1 << 28};
  const running = promisify(execFile)(program, args, options);
  running.child.stdin!.on('error', () => {}).end(input);
  return (await running).stdout;
}

/** `eventually`, at a pace that suits kubectl. */
export const settles = <T>(check: () => T) => eventually(check, DEADLINE_MS, PAUSE_MS);

/** One namespace of a Kubernetes cluster. */
export class Namespace {
  readonly name: string;
  readonly env: Env;

  constructor(kubeconfig: string, name: string) {
    this.name = name;
    this.env = {KUBECONFIG: kubeconfig};
  }

  /** Creates it, at the `restricted` level. A failed test shows what was in it. */
  async create(t: Scope) {
    const labels = {'pod-security.kubernetes.io/enforce': 'restricted'};
    await this.apply({apiVersion: 'v1', kind: 'Namespace', metadata: {name: this.name, labels}});
    defer(t, async () => t.passed === false && t.diagnostic?.(await this.describe()));
    return this;
  }

  async describe() {
    const views = [
      ['get', 'pods,syncclusters', '--all-namespaces'],
      ['get', 'events', '--field-selector=type=Warning', '--all-namespaces'],
      ['logs', '--selector=app.kubernetes.io/name', '--prefix', '--tail=30'],
    ];
    return (await Promise.all(views.map(args => this.kubectl(args).catch(String)))).join('\n');
  }

  kubectl(args: string[], input = '') {
    return run('kubectl', ['--namespace', this.name, ...args], {input, env: this.env});
  }

  /** `helm install` or `upgrade`, which returns once the release's pods are ready. */
  helm(verb: string, name: string, values: object, ...more: string[]) {
    const files = [...(name === 'syncline-operator' ? [SMALL_REQUESTS] : []), '-'].map(file => `--values=${file}`);
    const args = [verb, 'syncline', chart(name), '--namespace', this.name, ...files, '--wait', TIMEOUT, ...more];
    return run('helm', args, {input: JSON.stringify(values), env: this.env});
  }

  apply(...items: object[]) {
    const list = JSON.stringify({apiVersion: 'v1', kind: 'List', items});
    return this.kubectl(['apply', '--server-side', '--force-conflicts', '--filename=-'], list);
  }

  secret(name: string, stringData: Record<string, string>, type = 'Opaque') {
    return this.apply({apiVersion: 'v1', kind: 'Secret', metadata: {name}, type, stringData});
  }

  patch(object: string, change: object) {
    return this.kubectl(['patch', object, '--type=merge', '--patch', JSON.stringify(change)]);
  }

  delete(...args: string[]) {
    return this.kubectl(['delete', TIMEOUT, ...args]);
  }

  async get(...args: string[]) {
    const found = JSON.parse(await this.kubectl(['get', '--output=json', ...args]));
    return found.items ?? found;
  }

  /** The uid of each of a cluster's pods, by role and ordinal. */
  async pods(id: string) {
    const pods: {metadata: {name: string; uid: string}}[] = await this.get(
      'pods',
      `--selector=syncline.dev/cluster=${id}`,
    );
    return Object.fromEntries(pods.map(({metadata}) => [metadata.name.replace(`sync-${id}-`, ''), metadata.uid]));
  }

  /** Waits until the cluster's status is about its current spec and has this phase, and returns that status. */
  reaches(id: string, phase: string) {
    return settles(async () => {
      const {metadata, status} = await this.get(`synccluster/${id}`);
      assert.deepEqual([status?.phase, status?.observedGeneration], [phase, metadata.generation], status?.reason);
      return status;
    });
  }

  /** Waits until nothing of the cluster is left anywhere, its volumes included. */
  isRidOf(id: string, ...exceptions: string[]) {
    const kinds = 'ns,pv,pvc,pods,sts,controllerrevisions,svc,secrets,cm,pdb,netpol,ing,quota,syncclusters,syncknocks';
    const columns = '--output=custom-columns=:metadata.namespace,:metadata.name,:spec.claimRef.name';
    return settles(async () => {
      const lines = (await this.kubectl(['get', kinds, '--all-namespaces', columns])).split('\n');
      const left = lines
        .map(line => line.split(/ +/))
        .filter(words => words.some(word => word.split('-').includes(id)));
      assert.deepEqual(
        left.map(([, name]) => name),
        exceptions,
      );
    });
  }

  /** Where this process reaches a Service of type NodePort. */
  async nodePortUrl(service: string) {
    const [nodes, {spec}] = await Promise.all([this.get('nodes'), this.get(`service/${service}`)]);
    const node = nodes.find((node: {spec: {taints?: object[]}}) => !node.spec.taints) ?? nodes[0];
    const {address} = node.status.addresses.find(({type}: {type: string}) => type === 'InternalIP');
    return `http://${address}:${spec.ports[0].nodePort}`;
  }
}
