// An engine that runs a stranger's URLs. Every address here is a loopback server of the test's own.
import assert from 'node:assert/strict';
import {createServer} from 'node:http';
import {describe, test} from 'node:test';
import {Engine} from '../harness/engine.ts';
import {SIDE_BY_SIDE, eventually, startStack, succeeds, until} from '../harness/index.ts';
import {Process, SYNCLINE} from '../harness/process.ts';
import {listen, temporaryFolder} from '../harness/scope.ts';

const GUARDED = {SYNCLINE_ADDRESS_GUARD: 'true'};
const LOOPBACK_ALLOWED = {...GUARDED, SYNCLINE_ALLOWED_RANGES: '127.0.0.0/8, ::1'};

/** A server that only counts who connects. */
async function startBystander(t) {
  const bystander = {connections: 0};
  const server = createServer().on('connection', () => bystander.connections++);
  return Object.assign(bystander, {port: new URL(await listen(t, server)).port});
}

async function run(t, command, env) {
  const process = new Process(t, SYNCLINE, [command], env);
  return {...(await process.ended()), output: process.output};
}

describe('the address guard', SIDE_BY_SIDE, () => {
  test('keeps the engine, the check and the teardown from a private database', async t => {
    const bystander = await startBystander(t);
    const urlOf = host => `postgres://u:secret-word@${host}:${bystander.port}/d`;
    for (const host of ['127.0.0.1', 'localhost', '[::ffff:127.0.0.1]', encodeURIComponent(temporaryFolder(t))]) {
      const env = {...GUARDED, ZERO_UPSTREAM_DB: urlOf(host)};
      const [check, teardown] = [await run(t, 'check', env), await run(t, 'teardown', env)];
      assert.deepEqual([check.code, teardown.code], [1, 1]);
      assert.match(check.output, /address_not_allowed/);
      assert.match(teardown.output, /may not be used from here/);
    }
    const engine = new Engine(t, {...GUARDED, ZERO_UPSTREAM_DB: urlOf('localhost')});
    engine.url = await engine.spawn().address();
    await eventually(async () =>
      assert.equal((await engine.status()).replication.problems[0]?.code, 'address_not_allowed'),
    );
    assert.equal(bystander.connections, 0);
  });

  test('keeps a worker from a private app, and tells the client why', async t => {
    const bystander = await startBystander(t);
    const {app, engine, connectRaw} = await startStack(t, {
      env: {SYNCLINE_CLUSTER_KEY: 'a key for this one test'},
      start: false,
    });
    const coordinator = await new Engine(t, engine.env, 'coordinator').start();
    const urls = ['127.0.0.1', 'localhost', '2130706433'].map(host => `http://${host}:${bystander.port}/query`);
    const {SYNCLINE_DATA_DIR: _, ...env} = engine.env;
    const settings = {...GUARDED, SYNCLINE_COORDINATOR_URL: coordinator.url, ZERO_QUERY_URL: urls.join()};
    const worker = await new Engine(t, {...env, ...settings}, 'worker').start();
    engine.url = worker.url;
    for (const userQueryURL of urls) {
      const client = await connectRaw({init: {userQueryURL}});
      const {message} = await until('an error', () => client.received('error')[0]);
      assert.match(message, /query endpoint is not called: the address is private/);
    }
    await worker.process.printed(/address_not_allowed/);
    assert.deepEqual([bystander.connections, app.calls], [0, []]);
  });

  test('lets an allowed range through', async t => {
    const {connect} = await startStack(t, {env: LOOPBACK_ALLOWED});
    await succeeds((await connect()).mutate('addTask', {id: 'a'}));
  });
});
