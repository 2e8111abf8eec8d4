import assert from 'node:assert/strict';
import {rmSync} from 'node:fs';
import {join} from 'node:path';
import {type Env, Process, SYNCLINE} from './process.ts';
import {type Scope, defer, temporaryFolder} from './scope.ts';
import {DEADLINE_MS, finalError, until} from './wait.ts';

/** Every token, password and key in the tests has this in it, and no log may. */
export const SECRET = 'hush-hush';
export const ADMIN_PASSWORD = `${SECRET}-admin`;

/** `syncline engine`, or another role, over all its runs. Each run has a new port. */
export class Engine {
  runs: Process[] = [];
  /** Set only while it runs. */
  url?: string;
  readonly t: Scope;
  readonly role: string;
  readonly dataDir: string;
  env: Env;

  constructor(t: Scope, env: Env, role = 'engine') {
    this.t = t;
    this.role = role;
    this.dataDir = join(temporaryFolder(t), 'data');
    this.env = {
      SYNCLINE_LISTEN: '127.0.0.1:0',
      SYNCLINE_DATA_DIR: this.dataDir,
      ZERO_ADMIN_PASSWORD: ADMIN_PASSWORD,
      ...env,
    };
    defer(t, () => {
      const databasePassword = this.env.ZERO_UPSTREAM_DB && new URL(this.env.ZERO_UPSTREAM_DB).password;
      for (const forbidden of [SECRET, databasePassword].filter(Boolean)) {
        const line = this.log.split('\n').find(line => line.includes(forbidden!));
        assert.equal(line, undefined, `The engine logged: ${line}`);
      }
    });
  }

  get process() {
    return this.runs.at(-1)!;
  }

  get log() {
    return this.runs.map(run => run.output).join('');
  }

  /** Starts it without waiting for anything. */
  spawn() {
    this.runs.push(new Process(this.t, SYNCLINE, [this.role], this.env));
    return this.process;
  }

  /** Clients may connect as soon as it listens; this returns once it is ready. */
  async start() {
    const run = this.spawn();
    const url = (this.url = await run.address());
    const isReady = async () => {
      if (run.exit) throw finalError(`The engine ended:\n${run.output}`);
      return (await fetch(`${url}/readyz`)).ok;
    };
    // One of a pair may first wait half a minute for the other.
    await until('the engine to be ready', isReady, DEADLINE_MS * (this.env.SYNCLINE_STANDBY ? 3 : 1));
    return this;
  }

  async stop(signal: NodeJS.Signals = 'SIGTERM') {
    this.url = undefined;
    const exit = await this.process.stop(signal);
    if (signal === 'SIGTERM') assert.deepEqual(exit, {code: 0, signal: null});
  }

  async restart(signal: NodeJS.Signals = 'SIGTERM') {
    await this.stop(signal);
    await this.start();
  }

  /** Loses its disk. */
  wipe() {
    rmSync(this.dataDir, {recursive: true, force: true});
  }

  async status() {
    const response = await fetch(`${this.url}/status`, {
      headers: {Authorization: `Basic ${btoa(`admin:${ADMIN_PASSWORD}`)}`},
    });
    assert.equal(response.status, 200);
    return response.json();
  }
}
