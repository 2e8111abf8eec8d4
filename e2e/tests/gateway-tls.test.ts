// A gateway that ends TLS.
import assert from 'node:assert/strict';
import {X509Certificate, randomBytes} from 'node:crypto';
import {once} from 'node:events';
import {mkdirSync, rmSync, writeFileSync} from 'node:fs';
import {request} from 'node:http';
import {connect} from 'node:net';
import {join} from 'node:path';
import {type TestContext, describe, test} from 'node:test';
import tls from 'node:tls';
import {
  ADMIN_PASSWORD,
  RawClient,
  SIDE_BY_SIDE,
  allTasks,
  eventually,
  shows,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';
import {type Env, Process, SYNCLINE} from '../harness/process.ts';
import {defer, temporaryFolder} from '../harness/scope.ts';
import {Session} from '../harness/session.ts';
import {selfSignedFor} from '../harness/tls.ts';

type Identity = {cert: string; key: string};

const LOCAL = selfSignedFor('DNS:localhost');
tls.setDefaultCACertificates([LOCAL.cert]);

const serialOf = ({cert}: Identity) => new X509Certificate(cert).serialNumber;

/** A stack whose gateway has a certificate for `localhost`. */
async function startSecure(
  t: TestContext,
  {env = {}, gateway = {}, sql}: {env?: Env; gateway?: Env; sql?: string} = {},
) {
  const folder = temporaryFolder(t);
  const install = (name: string, {cert, key}: Identity) => {
    writeFileSync(join(folder, `${name}.crt`), cert);
    writeFileSync(join(folder, `${name}.key`), key);
  };
  install('local', LOCAL);
  const secure = {SYNCLINE_TLS_LISTEN: '127.0.0.1:0', SYNCLINE_CERTIFICATES: folder, ...gateway};
  const stack = await startStack(t, {sql, env, gateway: secure});
  const {process} = stack.gateway!;
  const port = Number((await process.printed(/^listening on https:\S+:(\d+)\n/m))[1]);

  /** The serial number of the certificate that a name gets. */
  async function presented(servername: string) {
    const socket = tls.connect({host: '127.0.0.1', port, servername, rejectUnauthorized: false});
    await once(socket, 'secureConnect');
    const {serialNumber} = socket.getPeerX509Certificate()!;
    socket.destroy();
    return serialNumber;
  }
  return {...stack, process, folder, install, port, presented, url: `https://localhost:${port}/shop`};
}

describe('a gateway that ends TLS', SIDE_BY_SIDE, () => {
  test('serves a stock client, which stays connected while its certificate changes', async t => {
    const {db, app, engine, url, install, presented} = await startSecure(t);
    const client = new Session(app.release.client, {
      cacheURL: url,
      userID: 'ada',
      auth: app.signIn('ada'),
      kvStore: 'mem',
    });
    defer(t, () => client.zero.close());
    const tasks = client.watch(allTasks);
    const title = randomBytes(600_000).toString('base64');
    await succeeds(client.mutate('addTask', {id: 'large', title}));
    assert.deepEqual(await db.column('select title from tasks'), [title]);
    const accepted = async () => (await engine.status()).serving.connections_accepted;
    const before = await accepted();

    const renewed = selfSignedFor('DNS:localhost');
    install('local', renewed);
    await eventually(async () => assert.equal(await presented('localhost'), serialOf(renewed)));
    await db.sql(`insert into tasks (id) values ('later')`);
    await shows(tasks, ['large', 'later']);
    assert.equal(await accepted(), before);
  });

  test('loses no byte for a client that falls behind', async t => {
    const sql = `insert into tasks (id, title) select n, repeat(md5(n::text), 100) from generate_series(1, 4000) n`;
    const {app, engine, url} = await startSecure(t, {sql, env: {ZERO_WEBSOCKET_COMPRESSION: 'false'}});
    const client = await RawClient.connect(t, url, {userID: 'ada', auth: app.signIn('ada'), queries: [allTasks]});
    client.socket.pause();
    let last = 0;
    await until('the download to be held up', async () => {
      const [before, {serving}] = [last, await engine.status()];
      return (last = serving.sent_bytes) > 200_000 && last === before;
    });
    client.socket.resume();
    assert.equal((await client.got(allTasks)).rows.length, 4000);
  });

  test('chooses by server name, and keeps a certificate whose replacement is bad', async t => {
    const {process, folder, install, presented} = await startSecure(t);
    await assert.rejects(presented('shop.example.test'));
    const [wildcard, exact, other] = ['*.example.test', 'shop.example.test', 'shop.example.test'].map(name =>
      selfSignedFor(`DNS:${name}`),
    ) as [Identity, Identity, Identity];
    mkdirSync(join(folder, 'mounted'));
    install('mounted/tls', wildcard);
    install('shop', exact);
    await eventually(async () => {
      assert.equal(await presented('Shop.Example.test'), serialOf(exact));
      assert.equal(await presented('blog.example.test'), serialOf(wildcard));
    });
    for (const name of ['example.test', 'a.b.example.test', '']) await assert.rejects(presented(name));

    for (const [bad, cause] of [
      [{...other, cert: other.cert + wildcard.cert.slice(0, 200)}, /its chain is/],
      [{...other, key: other.key.slice(0, 100)}, /its key is missing/],
      [{...other, key: exact.key}, /is not that of its first certificate/],
      [selfSignedFor('IP:127.0.0.1'), /no DNS name/],
    ] as const) {
      install('shop', bad);
      await process.printed(cause);
      assert.equal(await presented('shop.example.test'), serialOf(exact));
    }
    assert.ok(!process.output.includes(other.key.split('\n')[1]!));

    for (const file of ['shop.crt', 'shop.key']) rmSync(join(folder, file));
    await eventually(async () => assert.equal(await presented('shop.example.test'), serialOf(wildcard)));
  });

  test('knows clients behind a load balancer, and believes nobody else about them', async t => {
    const BALANCER = '127.0.0.2';
    const {port, gateway} = await startSecure(t, {
      env: {SYNCLINE_TRUSTED_GATEWAYS: '127.0.0.1'},
      gateway: {SYNCLINE_PROXY_PROTOCOL: BALANCER, SYNCLINE_TRUSTED_PROXIES: '127.0.0.0/8,192.0.2.0/24'},
    });
    await until('the gateway to find the worker', async () => (await fetch(`${gateway!.url}/shop`)).ok);
    let claims = 0;
    /** The status of an admin's read with no body, whose headers claim yet another address. */
    async function status(localAddress: string, named: string | undefined, password: string) {
      const socket = connect({host: '127.0.0.1', port, localAddress}).on('error', () => {});
      await once(socket, 'connect');
      if (named) await new Promise(done => socket.write(`PROXY TCP4 ${named} 127.0.0.1 1 ${port}\r\n`, done));
      const claimed = `198.51.100.${++claims}`;
      const headers = {Authorization: `Bearer ${password}`, 'X-Forwarded-For': claimed, 'Syncline-Client': claimed};
      const createConnection = () => tls.connect({socket, servername: 'localhost'});
      const call = request({method: 'POST', path: '/shop/admin/history/read', headers, createConnection});
      const [{statusCode}] = await once(call.end(), 'response').finally(() => socket.destroy());
      return statusCode;
    }
    for (const [guesser, owner] of [
      [
        [BALANCER, '192.0.2.1'],
        [BALANCER, '192.0.2.2'],
      ],
      [
        ['127.0.0.3', undefined],
        ['127.0.0.4', undefined],
      ],
    ] as const) {
      for (let n = 0; n < 12; n++) await status(guesser[0], guesser[1], 'wrong');
      assert.equal(await status(guesser[0], guesser[1], ADMIN_PASSWORD), 429);
      assert.equal(await status(owner[0], owner[1], ADMIN_PASSWORD), 400);
    }
    await assert.rejects(status('127.0.0.5', '192.0.2.3', ADMIN_PASSWORD));
    await assert.rejects(status(BALANCER, undefined, ADMIN_PASSWORD));
  });

  test('does not start without a certificate', async t => {
    const folder = temporaryFolder(t);
    writeFileSync(join(folder, 'routes.json'), '{}');
    const args = [
      'gateway',
      '--routes',
      join(folder, 'routes.json'),
      '--listen=127.0.0.1:0',
      '--tls-listen=127.0.0.1:0',
    ];
    for (const [more, cause] of [
      [[], /needs --certificates/],
      [['--certificates', folder], /has no usable certificate/],
      [['--certificates', join(folder, 'missing')], /cannot read the certificates/],
    ] as const) {
      const gateway = new Process(t, SYNCLINE, [...args, ...more]);
      assert.equal((await gateway.ended()).code, 1);
      assert.match(gateway.output, cause);
    }
  });
});
