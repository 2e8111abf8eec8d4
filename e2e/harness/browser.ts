import assert from 'node:assert/strict';
import {execFileSync} from 'node:child_process';
import {createServer} from 'node:http';
import {build} from 'esbuild';
import {chromium} from 'playwright-core';
import {ids} from './client.ts';
import {Proxy} from './proxy.ts';
import {defer, listen} from './scope.ts';
import {DEADLINE_MS, eventually} from './wait.ts';

/** Headless Chromium, from SYNCLINE_CHROMIUM or PATH. Returns a function that makes a new profile. */
export async function launchChromium(t, flags = []) {
  const executablePath =
    process.env.SYNCLINE_CHROMIUM ?? execFileSync('sh', ['-c', 'command -v chromium'], {encoding: 'utf8'}).trim();
  const browser = await chromium.launch({executablePath, args: ['--disable-gpu', '--disable-quic', ...flags]});
  defer(t, () => browser.close());
  return async options => {
    const profile = await browser.newContext(options);
    profile.setDefaultTimeout(DEADLINE_MS);
    return profile;
  };
}

/** An HTTP handler for the page that a `Tab` drives. */
export async function tabPages() {
  const entryPoints = [`${import.meta.dirname}/tab-page.ts`];
  const {outputFiles} = await build({entryPoints, bundle: true, format: 'esm', write: false});
  return (request, response) => {
    const isScript = request.url === '/tab.js';
    response.setHeader('Content-Type', isScript ? 'text/javascript' : 'text/html');
    response.end(isScript ? outputFiles[0].contents : '<script type="module" src="/tab.js"></script>');
  };
}

/** One user's browser profile. Its tabs share a client group, an IndexedDB store and a proxy. */
export async function startProfile(t, {app, engine}, userID = 'ada') {
  const url = await listen(t, createServer(await tabPages()));
  const proxy = await new Proxy(() => engine.url).start(t);
  const profile = await (await launchChromium(t))();
  const options = {cacheURL: proxy.url, userID, auth: app.signIn(userID)};
  return {proxy, openTab: async (...queries) => new Tab(await profile.newPage(), url, options).load(...queries)};
}

/** A stock client in a page. It can watch the queries that fixture/definitions.ts names. */
export class Tab {
  constructor(page, url, options) {
    Object.assign(this, {page, url, options});
  }

  /** Loads or reloads the page, which makes a new client in the same group. */
  async load(...queries) {
    await this.page.goto(this.url);
    Object.assign(this, await this.call('start', this.options));
    for (const query of queries) await this.call('watch', query.name);
    return this;
  }

  /** Calls a function of tab-page.ts. */
  call(method, ...args) {
    return this.page.evaluate(([method, args]) => globalThis.tab[method](...args), [method, args]);
  }

  view(query) {
    return this.call('view', query.name);
  }

  /** Waits until the query has the rows with these ids and, unless `complete` is false, is complete. */
  shows(query, expected, {complete = true} = {}) {
    return eventually(async () => {
      const {rows, type} = await this.view(query);
      assert.deepEqual(ids(rows), expected);
      if (complete) assert.equal(type, 'complete');
    });
  }

  /** Waits until the group's store in IndexedDB has this text, so that other tabs can start from it. */
  persisted(text) {
    return eventually(async () => assert.ok(await this.page.evaluate(storeHolds, text), `IndexedDB lacks ${text}`));
  }
}

async function storeHolds(text) {
  const settled = request => new Promise(resolve => (request.onsuccess = () => resolve(request.result)));
  for (const {name} of await indexedDB.databases()) {
    const database = await settled(indexedDB.open(name));
    const chunks = await settled(database.transaction('chunks').objectStore('chunks').getAll());
    database.close();
    if (JSON.stringify(chunks).includes(text)) return true;
  }
  return false;
}
