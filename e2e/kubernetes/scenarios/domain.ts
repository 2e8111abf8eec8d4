// An app that signs in by cookie, in Chromium, with sync on a subdomain of its own.
import assert from 'node:assert/strict';
import {X509Certificate, createHash} from 'node:crypto';
import {createServer} from 'node:https';
import {Tab, launchChromium, tabPages} from '../../harness/browser.ts';
import {allTasks, eventually, until} from '../../harness/index.ts';
import {defer, listen} from '../../harness/scope.ts';
import {settles} from '../harness/kubernetes.ts';

const DOMAIN = 'sync.shop.test';
const ISSUER = 'cert-manager.io/cluster-issuer';

export async function customDomain(t, {org, region, dns, port, certificate, tls}, {app, db, cluster}) {
  const pages = await tabPages();
  const site = createServer(certificate, (request, response) => {
    const cookie = `session=${app.signIn('ada')}; Domain=shop.test; Secure; HttpOnly; SameSite=Lax`;
    if (request.url === '/sign-in') response.setHeader('Set-Cookie', cookie);
    pages(request, response);
  });
  const sitePort = new URL(await listen(t, site)).port;
  const [listed, sibling] = ['www', 'blog'].map(name => `https://${name}.shop.test:${sitePort}`);
  app.intercept = ({headers}, answer) => {
    headers.authorization ??= `Bearer ${headers.cookie?.replace('session=', '')}`;
    return answer();
  };
  defer(t, () => app.heal());

  const cookies = {query_forward_cookies: true, mutate_forward_cookies: true, origins: [listed]};
  await org.expect(200, 'PATCH', 'clusters/main', {...cookies, domains: [DOMAIN]});
  const [{record}] = (await org.expect(200, 'GET', 'clusters/main/domains')).items;
  await until('a look at DNS', () => dns.asked.includes(record.name));
  await org.reaches('main', 'ready');
  const ingresses = () => region.get('ingresses', `--selector=syncline.dev/cluster=${cluster.id}`);
  assert.deepEqual(await ingresses(), []);

  dns.records[record.name] = ['unrelated', record.value];
  const {metadata, spec} = await settles(async () => (await ingresses())[0] ?? assert.fail('There is no Ingress.'));
  assert.equal(metadata.annotations[ISSUER], 'absent');
  await region.patch(`ingress/${metadata.name}`, {metadata: {annotations: {[ISSUER]: 'drifted'}}});
  await settles(async () => assert.equal((await ingresses())[0].metadata.annotations[ISSUER], 'absent'));
  // What cert-manager would do.
  await region.secret(spec.tls[0].secretName, tls, 'kubernetes.io/tls');
  const cacheURL = `https://${DOMAIN}:${port}`;
  await eventually(async () => assert.equal((await fetch(`${cacheURL}/${cluster.id}`)).status, 200));

  const key = new X509Certificate(certificate.cert).publicKey.export({type: 'spki', format: 'der'});
  const newProfile = await launchChromium(t, [
    '--host-resolver-rules=MAP *.test 127.0.0.1',
    `--ignore-certificate-errors-spki-list=${createHash('sha256').update(key).digest('base64')}`,
  ]);
  const profile = await newProfile();
  const open = async url => new Tab(await profile.newPage(), url, {cacheURL, userID: 'ada'}).load(allTasks);

  const tab = await open(`${listed}/sign-in`);
  await tab.call('mutate', 'addTask', {id: 'by-cookie'});
  await eventually(async () => assert.deepEqual(await tab.call('outcomes'), ['success']));
  await tab.shows(allTasks, await db.column('select id from tasks order by id collate "C"'));

  // The browser sends the cookie from this page too, since it is of the same site.
  const other = await open(sibling);
  const call = await until('its call to the app', () => app.calls.find(({headers}) => headers.origin === sibling));
  assert.equal(call.headers.cookie, undefined);
  assert.deepEqual((await other.view(allTasks)).rows, []);
}
