// What a customer does once: sign up and create a cluster, through the REST API.
import {setTimeout as sleep} from 'node:timers/promises';

export type Account = {email: string; password: string; org: string};
type Settings = {upstream_url: string; query_url: string; mutate_url: string; columns: string; views: string[]};
type Cluster = {url: string; status: {phase: string; reason?: string | null}};

function call(method: string, url: string, token?: string, body?: object): Promise<Response> {
  const headers = {'Content-Type': 'application/json', ...(token && {Authorization: `Bearer ${token}`})};
  return fetch(url, {method, headers, ...(body && {body: JSON.stringify(body)})});
}

async function read<T>(response: Response): Promise<T> {
  if (!response.ok) throw new Error(`${response.url} answered ${response.status}: ${await response.text()}`);
  return response.json();
}

export async function signIn(api: string, {email, password, org}: Account): Promise<string> {
  let response = await call('POST', `${api}/v1/login`, undefined, {email, password});
  if (response.status === 401) response = await call('POST', `${api}/v1/signup`, undefined, {email, password, org});
  return (await read<{token: string}>(response)).token;
}

/** Creates the cluster or, if an earlier run did, gives it this run's settings. */
export async function putCluster(clusters: string, name: string, token: string, settings: Settings): Promise<Cluster> {
  // The app is not listening yet, so its endpoints cannot be tried.
  return read(await call('PUT', `${clusters}/${name}`, token, {location: 'local', force: true, ...settings}));
}

export async function untilReady(cluster: string, token: string): Promise<void> {
  let shown = '';
  for (;;) {
    const {status} = await read<Cluster>(await call('GET', cluster, token));
    if (status.phase === 'ready') return;
    const line = `The cluster is ${status.phase}. ${status.reason ?? ''}`;
    if (line !== shown) console.log((shown = line));
    await sleep(500);
  }
}
