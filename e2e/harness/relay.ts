import {once} from 'node:events';
import {type Socket, connect, createServer} from 'node:net';
import {Readable} from 'node:stream';
import {pipeline} from 'node:stream/promises';
import {setTimeout as sleep} from 'node:timers/promises';
import type {Target} from './proxy.ts';
import {type Scope, defer, portOf} from './scope.ts';

/** A TCP address that stays the same while the process behind it comes and goes, and whose link can be made to fail. */
export class Relay {
  /** Slows what the server sends. */
  bytesPerSecond = Infinity;
  /** Delays each direction of the connections that open from now on. */
  delayMs = 0;
  /** How much has passed, in both directions. */
  bytes = 0;
  address!: string;
  url!: string;
  target: Target;
  #sockets = new Set<Socket>();
  #silence?: Promise<void>;

  /** `target` returns the server's URL, or nothing to refuse connections. It may be replaced. */
  constructor(target: Target) {
    this.target = target;
  }

  async start(t: Scope) {
    const server = createServer({noDelay: true}, client => this.#join(client));
    await once(server.listen(0, '127.0.0.1'), 'listening');
    defer(t, () => {
      server.close();
      this.cut();
    });
    this.address = `127.0.0.1:${portOf(server)}`;
    this.url = `http://${this.address}`;
    return this;
  }

  cut() {
    for (const socket of this.#sockets) socket.destroy();
  }

  /** Breaks the open connections, and sends later ones to `target`. */
  redirect(target: Target) {
    this.target = target;
    this.cut();
  }

  /** Passes nothing either way, as a network that drops packets, until the returned function is called. */
  silence() {
    let end!: () => void;
    this.#silence = new Promise(resolve => (end = resolve));
    return end;
  }

  #join(client: Socket) {
    const target = this.target();
    if (!target) return client.destroy();
    const {hostname, port} = new URL(target);
    const server = connect({host: hostname, port: Number(port), noDelay: true});
    for (const socket of [client, server]) {
      this.#sockets.add(socket);
      socket.on('close', () => this.#sockets.delete(socket));
    }
    const up = pipeline(client, chunks => this.#pass(this.#delay(chunks)), server);
    const down = pipeline(server, chunks => this.#pace(this.#pass(this.#delay(chunks))), client);
    Promise.all([up, down]).catch(() => {
      client.destroy();
      server.destroy();
    });
  }

  #delay(chunks: AsyncIterable<Buffer>): AsyncIterable<Buffer> {
    const {delayMs} = this;
    return delayMs ? Readable.from(chunks).map(chunk => sleep(delayMs, chunk), {concurrency: 1024}) : chunks;
  }

  async *#pass(chunks: AsyncIterable<Buffer>) {
    for await (const chunk of chunks) {
      await this.#silence;
      this.bytes += chunk.length;
      yield chunk;
    }
    await this.#silence;
  }

  async *#pace(chunks: AsyncIterable<Buffer>) {
    for await (const chunk of chunks) {
      yield chunk;
      if (this.bytesPerSecond < Infinity) await sleep((1000 * chunk.length) / this.bytesPerSecond);
    }
  }
}
