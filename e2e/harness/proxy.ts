import {createServer} from 'node:http';
import {setTimeout as sleep} from 'node:timers/promises';
import {WebSocket, WebSocketServer} from 'ws';
import {Recording} from './frames.ts';
import {defer, listen} from './scope.ts';
import {until} from './wait.ts';

const EVERYONE = '*';
const HOP_HEADER = /^(host|connection|upgrade|sec-websocket-.*)$/;
/** These codes describe how a socket ended, and cannot be sent. */
const UNSENDABLE_CODES = [1005, 1006];

/**
 * Stands between clients and a server, and records every frame. It holds a new connection while the server is away
 * or the client is offline, because a stock client that is refused sleeps for five seconds.
 */
export class Proxy {
  /** A `Recording` for each connection that reached the server. */
  connections = [];
  /** Replace it to lose frames on their way to the server. */
  passUp = _frame => true;
  #offline = new Map();
  #open = new Map();

  /** `target` returns the server's URL, or nothing while it is down. */
  constructor(target) {
    this.target = target;
  }

  async start(t) {
    const server = createServer({maxHeaderSize: 1 << 16});
    server.on('upgrade', (request, socket, head) => this.#relay(request, socket, head));
    this.url = await listen(t, server);
    defer(t, () => {
      this.stopped = true;
      this.cut();
    });
    return this;
  }

  get pokes() {
    return this.connections.flatMap(connection => connection.pokes);
  }

  received(type) {
    return this.connections.flatMap(connection => connection.received(type));
  }

  /** Breaks the sockets of one client, or of all, without a close frame. */
  cut(clientID = EVERYONE) {
    for (const [recording, sockets] of this.#open) {
      if (clientID !== EVERYONE && clientID !== recording.parameters.clientID) continue;
      for (const socket of sockets) socket.terminate();
      this.#open.delete(recording);
    }
  }

  /** With `refuse` its attempts fail at once. A stock client reads other tabs' state after each failure. */
  offline(clientID = EVERYONE, {refuse = false} = {}) {
    this.#offline.set(clientID, {refuse});
    this.cut(clientID);
  }

  /** Lets it connect again, and returns that connection once it has had its first poke or has closed. */
  online(clientID = EVERYONE) {
    const known = this.connections.length;
    this.#offline.delete(clientID);
    return until('the client to return', () =>
      this.connections
        .slice(known)
        .find(
          ({parameters, pokes, closed}) =>
            [EVERYONE, parameters.clientID].includes(clientID) && (pokes.length > 0 || closed),
        ),
    );
  }

  async #relay(request, socket, head) {
    const recording = new Recording(request.url);
    socket.on('error', () => {}).on('end', () => socket.destroy());
    let server;
    while (!server) {
      const offline = this.#offline.get(EVERYONE) ?? this.#offline.get(recording.parameters.clientID);
      if (socket.destroyed || this.stopped || offline?.refuse) return socket.destroy();
      server = !offline && this.target() && (await dial(this.target(), request));
      if (!server) await sleep(20);
    }
    if (socket.destroyed) return server.terminate();
    new WebSocketServer({noServer: true}).handleUpgrade(request, socket, head, client =>
      this.#join(client, server, recording),
    );
  }

  #join(client, server, recording) {
    this.connections.push(recording);
    this.#open.set(recording, [client, server]);
    client.on('error', () => {});
    client.on('message', data => {
      const frame = JSON.parse(data);
      recording.up.push(frame);
      if (this.passUp(frame)) server.send(data, {binary: false});
    });
    server.on('message', (data, binary) => {
      if (!this.#open.has(recording)) return;
      recording.recordDown(data, binary);
      client.send(data, {binary});
    });
    for (const [from, to] of [
      [client, server],
      [server, client],
    ]) {
      from.on('close', code => {
        recording.closed ??= code;
        this.#open.delete(recording);
        to.close(UNSENDABLE_CODES.includes(code) ? undefined : code);
      });
    }
    server.resume();
  }
}

/** Repeats the client's request to the server. The socket starts paused, so that no frame is missed. */
function dial(target, request) {
  const headers = Object.fromEntries(Object.entries(request.headers).filter(([name]) => !HOP_HEADER.test(name)));
  const socket = new WebSocket(target + request.url, request.headers['sec-websocket-protocol'], {
    headers,
    maxHeaderSize: 1 << 16,
  });
  return new Promise(resolve => {
    socket.on('error', () => resolve(undefined));
    socket.on('open', () => {
      socket.pause();
      resolve(socket);
    });
  });
}
