// Clients that a gateway carries to an engine over one connection.
import assert from 'node:assert/strict';
import {randomBytes} from 'node:crypto';
import {once} from 'node:events';
import {type IncomingMessage, get} from 'node:http';
import {type Socket, connect, createServer} from 'node:net';
import {type TestContext, describe, test} from 'node:test';
import type {Engine} from '../harness/engine.ts';
import {
  ADMIN_PASSWORD,
  SIDE_BY_SIDE,
  allLabels,
  allTasks,
  isReset,
  shows,
  startStack,
  succeeds,
  until,
} from '../harness/index.ts';
import {defer, portOf} from '../harness/scope.ts';

const FIRST = `insert into tasks (id) values ('first')`;
const LARGE = `insert into tasks (id, title) select n, repeat(md5(n::text), 3000) from generate_series(1, 200) n`;

const serves = (engine: Engine, count: number) =>
  until(`${count} connections`, async () => (await engine.status()).serving.connections === count);

/** Stands before an engine, and notes the first line of each connection. `edit` changes its request. */
async function watchRequests(t: TestContext, engine: Engine, edit = (head: string) => head) {
  const lines: string[] = [];
  const server = createServer(client =>
    client
      .on('error', () => {})
      .once('data', head => {
        lines.push(String(head).split(/ HTTP|\?/)[0]!);
        const worker = connect(Number(new URL(engine.url ?? 'http://127.0.0.1:1').port), '127.0.0.1');
        worker.on('error', () => client.destroy()).write(edit(String(head)));
        client
          .on('close', () => worker.destroy())
          .pipe(worker)
          .pipe(client);
      }),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(t, () => void server.close());
  return {url: `http://127.0.0.1:${portOf(server)}`, upgrades: () => lines.filter(line => line !== 'GET /readyz')};
}

describe('behind a gateway', SIDE_BY_SIDE, () => {
  for (const [worker, edit, upgrades] of [
    ['share one connection to their worker', undefined, ['GET /mux']],
    [
      'get a connection each to a worker that has no mux',
      (head: string) => head.replace('GET /mux', 'GET /unknown'),
      ['GET /mux', 'GET /sync/v53/connect', 'GET /sync/v53/connect'],
    ],
    [
      'get a connection each through a proxy',
      (head: string) => head.replace('\r\n', '\r\nX-Forwarded-For: 192.0.2.1\r\n'),
      ['GET /mux', 'GET /sync/v53/connect', 'GET /sync/v53/connect'],
    ],
  ] as const) {
    test(`stock clients ${worker}`, async t => {
      const {engine, gateway, connect} = await startStack(t, {sql: FIRST, gateway: {}});
      const watcher = await watchRequests(t, engine, edit);
      gateway!.relays[0]!.target = () => watcher.url;
      const [ada, bob] = [await connect(), await connect({userID: 'bob'})];
      const views = [await ada.load(allTasks), await bob.load(allTasks)];
      const title = randomBytes(600_000).toString('base64');
      await succeeds(ada.mutate('addTask', {id: 'large', title}));
      for (const view of views) await shows(view, ['first', 'large']);
      await bob.agrees(views[1]!);
      assert.deepEqual(watcher.upgrades().slice(0, upgrades.length), upgrades);
      assert.equal(
        watcher.upgrades().some(line => line.includes('/sync')),
        upgrades.length > 1,
      );
    });
  }

  for (const compression of [false, true]) {
    test(`a client that stops reading holds back only itself (compression: ${compression})`, async t => {
      const env = {ZERO_WEBSOCKET_COMPRESSION: String(compression)};
      const {db, engine, connect, connectRaw} = await startStack(t, {sql: LARGE, env, gateway: {}});
      const bystander = await connect();
      const labels = await bystander.load(allLabels);
      const slow = await connectRaw({queries: [allTasks]});
      slow.socket.pause();
      assert.equal(slow.socket.extensions, compression ? 'permessage-deflate' : '');
      await until('the download to begin', async () => (await engine.status()).serving.sent_bytes > 100_000);
      await db.sql(`insert into labels (id, slug) values ('a', 'a')`);
      await shows(labels, ['a']);
      // The kernel's buffers may hold all of it once it is compressed.
      if (!compression) assert.ok((await engine.status()).serving.sent_bytes < 10_000_000);

      slow.socket.resume();
      const {rows} = await slow.got(allTasks);
      assert.deepEqual(
        [rows.length, new Set(rows.map(row => String(row.value!.title).length))],
        [200, new Set([96_000])],
      );
    });

    test(`the worker's limit on a message holds (compression: ${compression})`, async t => {
      const env = {ZERO_WEBSOCKET_MAX_PAYLOAD_BYTES: '2000000', ZERO_WEBSOCKET_COMPRESSION: String(compression)};
      const client = await (await startStack(t, {env, gateway: {}})).connectRaw();
      client.send('ping', {padding: 'x'.repeat(1_900_000)});
      await client.first('pong');
      client.send('ping', {padding: 'x'.repeat(20_000_000)});
      assert.equal(await client.closeCode(), 1009);
    });
  }

  test('the gateway answers pings, and the worker meters them', async t => {
    const env = {SYNCLINE_TRUSTED_GATEWAYS: '127.0.0.1'};
    const {engine, gateway, connectRaw} = await startStack(t, {sql: FIRST, env, gateway: {}});
    const client = await connectRaw({queries: [allTasks]});
    await client.got(allTasks);
    const restore = gateway!.relays[0]!.silence();
    for (let n = 0; n < 3; n++) client.send('ping', {});
    client.socket.ping();
    await once(client.socket, 'pong');
    await until('three pongs', () => client.received('pong').length === 3);
    restore();
    await until('every byte to be counted', async () => (await engine.status()).serving.sent_bytes === client.bytes);
    client.socket.close(1000);
    assert.equal(await client.closeCode(), 1000);
    await serves(engine, 0);
  });

  test('a bad frame closes its own socket alone', async t => {
    const {db, engine, connectRaw} = await startStack(t, {gateway: {}});
    const [good, malformed, unmasked] = [
      await connectRaw({queries: [allTasks]}),
      await connectRaw(),
      await connectRaw(),
    ];
    malformed.socket.send('{');
    assert.equal((await malformed.first('error')).kind, 'InvalidMessage');
    unmasked.socket.send('[]', {mask: false});
    await Promise.all([malformed.closeCode(), unmasked.closeCode(), serves(engine, 1)]);
    await db.sql(FIRST);
    await good.poke(({rows}) => rows.length === 1);
  });

  test('a killed worker frees its clients, which resume, and a killed gateway frees the worker', async t => {
    const {db, engine, gateway, connect} = await startStack(t, {sql: FIRST, gateway: {}});
    const client = await connect();
    const tasks = await client.load(allTasks);
    await engine.stop('SIGKILL');
    const mutation = client.mutate('addTask', {id: 'mutated'});
    assert.match(String((await client.proxy.connections[0]!.first('error')).message), /lost its worker/);
    await engine.start();
    await db.sql(`insert into tasks (id) values ('inserted')`);
    await succeeds(mutation);
    await shows(tasks, ['first', 'inserted', 'mutated']);
    assert.deepEqual(client.reloads, []);

    await gateway!.stop('SIGKILL');
    await serves(engine, 0);
  });

  test('when the network between them falls silent, both let their clients go', async t => {
    const {db, engine, gateway, connect} = await startStack(t, {sql: FIRST, gateway: {}});
    const client = await connect();
    const tasks = await client.load(allTasks);
    const restore = gateway!.relays[0]!.silence();
    assert.equal((await client.proxy.connections[0]!.first('error')).kind, 'Rehome');
    await serves(engine, 0);
    restore();
    await db.sql(`insert into tasks (id) values ('later')`);
    await shows(tasks, ['first', 'later']);
    assert.deepEqual(client.proxy.pokes.slice(1).filter(isReset), []);
  });

  test('a peer that is no trusted gateway names no address, and its nonsense ends its own mux', async t => {
    const env = {SYNCLINE_TRUSTED_PROXIES: '127.0.0.2', SYNCLINE_TRUSTED_GATEWAYS: '127.0.0.3'};
    const {engine, connectRaw} = await startStack(t, {env});
    const sample = await connectRaw();
    const headers = {Connection: 'upgrade', Upgrade: 'syncline-mux/1'};
    const packet = (channel: number, kind: number, text: string) => {
      const header = Buffer.alloc(13);
      header.writeUInt32BE(channel, 4);
      header.writeUInt8(kind, 8);
      header.writeUInt32BE(Buffer.byteLength(text), 9);
      return Buffer.concat([header, Buffer.from(text)]);
    };
    async function openMux(localAddress: string) {
      const request = get(`${engine.url}/mux`, {localAddress, headers});
      const [, socket] = (await once(request, 'upgrade')) as [IncomingMessage, Socket];
      defer(t, () => void socket.destroy());
      return socket.on('error', () => {});
    }
    let channel = 0;
    /** Whether the inspector takes a password from a client for whom the peer claims an address. */
    async function admits(peer: string, claimed: string, value: string) {
      const [mux, id] = [await openMux(peer), ++channel];
      const query = new URLSearchParams({...sample.parameters, clientID: `c${id}`, clientGroupID: `g${id}`});
      const claims = `syncline-client:${claimed}\nx-forwarded-for:${claimed}`;
      let heard = '';
      mux.on('data', bytes => (heard += bytes));
      mux.write(packet(id, 0, `/sync/v53/connect?${query}\nsec-websocket-protocol:${sample.protocol}\n${claims}`));
      mux.write(packet(id, 2, JSON.stringify(['inspect', {id: '1', op: 'authenticate', value}])));
      const [, verdict] = await until('an answer', () => /\["inspect",.*"value":(true|false)/.exec(heard));
      mux.destroy();
      return verdict === 'true';
    }
    for (let n = 0; n < 12; n++) assert.equal(await admits('127.0.0.2', `192.0.2.${n}`, 'wrong'), false);
    assert.equal(await admits('127.0.0.2', '192.0.2.99', ADMIN_PASSWORD), false);
    assert.equal(await admits('127.0.0.3', '192.0.2.1', ADMIN_PASSWORD), true);
    assert.equal(await admits('127.0.0.3', '127.0.0.2', ADMIN_PASSWORD), false);

    const nonsense = await openMux('127.0.0.2');
    nonsense.write(Buffer.alloc(64, 0xff));
    await once(nonsense.resume(), 'end');
    sample.send('ping', {});
    await sample.first('pong');
  });
});
