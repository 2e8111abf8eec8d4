// Short-lived JWTs on a node's admin routes, directly and through the gateway.
import assert from 'node:assert/strict';
import {generateKeyPairSync, sign} from 'node:crypto';
import {writeFileSync} from 'node:fs';
import {join} from 'node:path';
import {test} from 'node:test';
import {startGateways} from '../harness/cluster.ts';
import {ADMIN_PASSWORD, eventually, startStack} from '../harness/index.ts';
import {temporaryFolder} from '../harness/scope.ts';

const encode = value => Buffer.from(JSON.stringify(value)).toString('base64url');
const inSeconds = seconds => Math.floor(Date.now() / 1000) + seconds;

function newKey(kid) {
  const {publicKey, privateKey} = generateKeyPairSync('ed25519');
  function issue(claims, header = {}) {
    const signed = `${encode({alg: 'EdDSA', kid, ...header})}.${encode({exp: inSeconds(600), ...claims})}`;
    return `${signed}.${sign(null, Buffer.from(signed), privateKey).toString('base64url')}`;
  }
  return {jwk: {...publicKey.export({format: 'jwk'}), kid}, issue};
}

const get = (url, token) => fetch(url, {headers: token ? {Authorization: `Bearer ${token}`} : {}});
const statusOf = async (url, token) => (await get(url, token)).status;

test('admin tokens', async t => {
  const file = join(temporaryFolder(t), 'jwks.json');
  const publish = (...keys) => writeFileSync(file, JSON.stringify({keys: keys.map(({jwk}) => jwk)}));
  const {db, engine} = await startStack(t, {env: {SYNCLINE_ADMIN_JWKS_FILE: file}});
  const [aud, status, first, second] = [db.name, `${engine.url}/status`, newKey('first'), newKey('second')];

  await t.test('work as soon as their key is in the file, and until it leaves', async () => {
    const answers = () => Promise.all([first, second].map(key => statusOf(status, key.issue({aud}))));
    assert.deepEqual(await answers(), [401, 401]);
    publish(first);
    assert.deepEqual(await answers(), [200, 401]);
    publish(first, second);
    assert.deepEqual(await answers(), [200, 200]);
    publish(second);
    assert.deepEqual(await answers(), [401, 200]);
  });

  await t.test('must be signed, current, short-lived and for this cluster', async () => {
    const refused = {
      'another cluster': second.issue({aud: 'other'}),
      'no audience': second.issue({}),
      expired: second.issue({aud, exp: inSeconds(-120)}),
      'no expiry': second.issue({aud, exp: undefined}),
      'a day long': second.issue({aud, exp: inSeconds(86_400)}),
      'not valid yet': second.issue({aud, nbf: inSeconds(300)}),
      'no key id': second.issue({aud}, {kid: undefined}),
      'another signer': first.issue({aud}, {kid: 'second'}),
      'another algorithm': second.issue({aud}, {alg: 'HS256'}),
      unsigned: second.issue({aud}, {alg: 'none'}).replace(/[^.]*$/, ''),
    };
    for (const [why, token] of Object.entries(refused)) assert.equal(await statusOf(status, token), 401, why);
  });

  await t.test('are the only way to the status and metrics through the gateway', async t => {
    const [gateway] = await startGateways(t, [engine]);
    const [cluster, token] = [gateway.url + gateway.base, second.issue({aud})];
    await eventually(async () => assert.equal(await statusOf(cluster), 200));

    const reply = await get(`${cluster}/admin/status`, token);
    assert.deepEqual([(await reply.json()).ready, reply.headers.get('Syncline-Workers')], [true, 'worker-0']);
    assert.match(await (await get(`${cluster}/admin/metrics?worker=worker-0`, token)).text(), /^syncline_ready 1$/m);
    assert.equal(await statusOf(`${cluster}/admin/metrics?worker=other`, token), 503);
    assert.match(
      await (await get(`${cluster}/admin/status`, second.issue({aud, exp: inSeconds(-120)}))).text(),
      /expired/,
    );

    for (const other of [undefined, ADMIN_PASSWORD])
      assert.equal(await statusOf(`${cluster}/admin/status`, other), 401);
    assert.equal(await statusOf(`${cluster}/status`, token), 404);
  });
});
