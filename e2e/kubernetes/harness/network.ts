// The servers that this process runs for the pods, and the names and certificates of `.test`.
import {createSocket} from 'node:dgram';
import dns from 'node:dns';
import {once} from 'node:events';
import {readFileSync} from 'node:fs';
import {createServer as createHttpsServer} from 'node:https';
import {type Server, connect, createServer} from 'node:net';
import {join} from 'node:path';
import type {Duplex} from 'node:stream';
import {setTimeout as sleep} from 'node:timers/promises';
import tls from 'node:tls';
import {Process} from '../../harness/process.ts';
import {type Scope, defer, freePort, portOf, temporaryFolder} from '../../harness/scope.ts';
import {type Namespace, run, setting} from './kubernetes.ts';

/** This machine, as pods see it. */
export const HOST = setting('E2E_HOST_ADDRESS');

const {lookup} = dns;
Object.assign(dns, {
  lookup: (name: string, ...rest: unknown[]) =>
    Reflect.apply(lookup, dns, [name.endsWith('.test') ? '127.0.0.1' : name, ...rest]),
});

function splice(one: Duplex, other: Duplex) {
  for (const [from, to] of [
    [one, other],
    [other, one],
  ] as const) {
    from.on('error', () => to.destroy()).on('close', () => to.end());
    from.pipe(to);
  }
}

export async function listenForPods(t: Scope, server: Server) {
  const sockets = new Set<Duplex>();
  server.on('connection', socket => sockets.add(socket.on('close', () => sockets.delete(socket))));
  await once(server.listen(0, HOST), 'listening');
  const close = () => {
    server.close();
    sockets.forEach(socket => socket.destroy());
  };
  defer(t, close);
  return {port: portOf(server), close};
}

/** Lets pods reach a server on loopback, until `close`. */
export async function expose(t: Scope, loopbackUrl: string) {
  const url = new URL(loopbackUrl);
  const target = {host: '127.0.0.1', port: Number(url.port), noDelay: true};
  const server = createServer({noDelay: true}, socket => splice(socket, connect(target)));
  const {port, close} = await listenForPods(t, server);
  url.host = `${HOST}:${port}`;
  return {url: url.href.replace(/\/$/, ''), close};
}

/** A network on the pods' way to `target`, with this delay in each direction. It counts its bytes, and can be cut. */
export async function startSlowNetwork(t: Scope, target: () => string, delayMs: number) {
  const network = {bytes: 0};
  let open = Promise.resolve();
  function carry(from: Duplex, to: Duplex) {
    let last = Promise.resolve();
    const later = (act: () => void) => (last = Promise.all([last, open, sleep(delayMs)]).then(act));
    from.on('error', () => {}).on('close', () => later(() => to.end()));
    from.on('data', bytes => {
      network.bytes += bytes.length;
      later(() => to.write(bytes));
    });
  }
  const server = createServer({noDelay: true}, socket => {
    const {hostname, port} = new URL(target());
    const onward = connect({host: hostname, port: Number(port), noDelay: true});
    carry(socket, onward);
    carry(onward, socket);
  });
  /** Holds every byte back, until the returned function is called. */
  function cut() {
    let heal!: () => void;
    open = new Promise(resolve => (heal = resolve));
    return heal;
  }
  return Object.assign(network, {cut, url: `http://${HOST}:${(await listenForPods(t, server)).port}`});
}

/** A private CA, which this process then trusts, and its certificate for these names and for `HOST`. */
export async function issueCertificate(t: Scope, names: string[]) {
  const folder = temporaryFolder(t);
  const file = (name: string) => join(folder, name);
  const request = (name: string, ...more: string[]) => {
    const common = `req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=${name}`.split(' ');
    return run('openssl', [...common, '-keyout', file(`${name}.key`), '-out', file(`${name}.crt`), ...more]);
  };
  await request('ca');
  const alternatives = `subjectAltName=IP:${HOST},${names.map(name => `DNS:${name}`)}`;
  const signer = ['-CA', file('ca.crt'), '-CAkey', file('ca.key')];
  await request('leaf', ...signer, '-addext', 'basicConstraints=CA:FALSE', '-addext', alternatives);
  const read = (name: string) => readFileSync(file(name), 'utf8');
  const [ca, cert, key] = [read('ca.crt'), read('leaf.crt'), read('leaf.key')];
  tls.setDefaultCACertificates([ca]);
  return {ca, cert, key, caFile: file('ca.crt')};
}

/** Traefik, which serves a cluster's Ingresses with TLS on the loopback port that this returns. */
export async function startIngressController(t: Scope, {env}: Namespace) {
  const port = await freePort();
  const flags = [
    `--entrypoints.secure.address=127.0.0.1:${port}`,
    '--entrypoints.secure.http.tls=true',
    '--providers.kubernetesingress=true',
    '--providers.providersthrottleduration=200ms',
    '--global.checknewversion=false',
    '--global.sendanonymoususage=false',
    '--log.level=info',
  ];
  await new Process(t, 'traefik', flags, env).printed(/Starting provider \*ingress/);
  return port;
}

/** A company's HTTPS proxy, which opens the TLS that passes through it. It leads only to `port` on loopback. */
export async function startInspectingProxy(t: Scope, {cert, key}: {cert: string; key: string}, port: number) {
  const proxy = {sent: ''};
  const inspector = tls.createServer({cert, key}, inside => {
    inside.on('data', bytes => (proxy.sent += bytes));
    splice(inside, tls.connect({host: '127.0.0.1', port, servername: inside.servername || undefined}));
  });
  const server = createHttpsServer({cert, key}).on('connect', (_request, socket) => {
    socket.on('error', () => {}).write('HTTP/1.1 200 OK\r\n\r\n');
    inspector.emit('connection', socket);
  });
  return Object.assign(proxy, {url: `https://${HOST}:${(await listenForPods(t, server)).port}`});
}

/** Answers with the TXT values in `records`, by name. `asked` lists the names that it was asked for. */
export async function startDnsServer(t: Scope) {
  const server: {records: Record<string, string[]>; asked: string[]} = {records: {}, asked: []};
  const socket = createSocket('udp4').on('message', (query, sender) => {
    const labels = [];
    let at = 12;
    for (; query[at]! > 0; at += query[at]! + 1) labels.push(query.toString('latin1', at + 1, at + 1 + query[at]!));
    const name = labels.join('.').toLowerCase();
    server.asked.push(name);
    const values = server.records[name] ?? [];
    const header = [query[0]!, query[1]!, 0x85, values.length > 0 ? 0x80 : 0x83, 0, 1, 0, values.length, 0, 0, 0, 0];
    // The question's name, TXT, IN, no time to live, and one string.
    const answer = (text: string) => [
      0xc0,
      12,
      0,
      16,
      0,
      1,
      0,
      0,
      0,
      0,
      0,
      text.length + 1,
      text.length,
      ...Buffer.from(text),
    ];
    const reply = Buffer.from([...header, ...query.subarray(12, at + 5), ...values.flatMap(answer)]);
    socket.send(reply, sender.port, sender.address);
  });
  await once(socket.bind(0, HOST), 'listening');
  defer(t, () => socket.close());
  return Object.assign(server, {address: `${HOST}:${socket.address().port}`});
}
