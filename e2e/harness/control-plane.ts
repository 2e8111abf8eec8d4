import assert from 'node:assert/strict';
import {execFileSync} from 'node:child_process';
import {generateKeyPairSync, randomBytes, sign} from 'node:crypto';
import {createSocket} from 'node:dgram';
import {once} from 'node:events';
import {sharedPostgres} from './postgres.ts';
import {type Env, Process, SYNCLINE} from './process.ts';
import {type Scope, defer, freePort} from './scope.ts';

/** `syncline api` with no location. It prints its mail. `settings` gets its URL and gives more variables. */
export async function startControlPlane(t: Scope, settings = async (_url: string): Promise<Env> => ({})) {
  const [postgres, port] = await Promise.all([sharedPostgres(), freePort()]);
  const silentDNS = createSocket('udp4').bind(0, '127.0.0.1');
  await once(silentDNS, 'listening');
  defer(t, () => silentDNS.close());
  const url = `http://127.0.0.1:${port}`;
  const env = {
    SYNCLINE_DATABASE_URL: postgres.url,
    SYNCLINE_ENCRYPTION_KEYS: randomBytes(32).toString('base64'),
    SYNCLINE_PUBLIC_URL: url,
    SYNCLINE_SMTP_URL: 'stdout',
    SYNCLINE_DNS_SERVERS: `127.0.0.1:${silentDNS.address().port}`,
    SYNCLINE_DRAIN_NOTICE_SECONDS: '0',
    ...(await settings(url)),
  };
  const process = new Process(t, SYNCLINE, ['api', '--listen', `127.0.0.1:${port}`], env);
  await process.address();
  const staff = (...args: string[]) => execFileSync(SYNCLINE, ['staff', ...args], {env, encoding: 'utf8'}).trim();
  return {url, env, process, staff};
}

/** Enrols as a location's agent, so that a test can report what a real cluster would not hold still for. */
export async function enrolAgent(url: string, token: string) {
  const {publicKey, privateKey} = generateKeyPairSync('ed25519');
  const kid = publicKey.export({format: 'jwk'}).x;
  const encode = (part: object) => Buffer.from(JSON.stringify(part)).toString('base64url');

  async function call(path: string, body?: object) {
    const claims = {aud: 'syncline-agent', exp: Math.floor(Date.now() / 1000) + 200};
    const signed = `${encode({alg: 'EdDSA', kid})}.${encode(claims)}`;
    const headers = {
      Authorization: `Bearer ${signed}.${sign(null, Buffer.from(signed), privateKey).toString('base64url')}`,
    };
    const response = await fetch(`${url}/v1/agent/${path}`, {
      headers,
      ...(body && {method: 'POST', body: JSON.stringify(body)}),
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text && JSON.parse(text);
  }

  await call('enrol', {token, public_key: kid});
  return {
    /** What the location's chart has as `gateway.urlTemplate`. */
    urlTemplate: undefined as string | undefined,
    /** Gives every cluster of the location this status. */
    async report(version: string, status?: object) {
      const observe = ({id, generation}: {id: string; generation: number}) => ({
        id,
        observed: {status: {...status, observed_generation: generation}},
      });
      await call('report', {
        location: {version, url_template: this.urlTemplate, public_key: kid},
        clusters: status ? (await call('desired')).clusters.map(observe) : [],
      });
    },
    /** Reports that the deleted clusters are gone. */
    async remove() {
      const doomed = (await call('desired')).clusters.filter(({tombstone}: {tombstone: boolean}) => tombstone);
      await call('report', {clusters: doomed.map(({id}: {id: string}) => ({id, observed: {removed: {}}}))});
    },
  };
}
