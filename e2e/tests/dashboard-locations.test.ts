// Read locations in the CLI and the dashboard, with agents that the test plays.
import assert from 'node:assert/strict';
import {test} from 'node:test';
import {launchChromium} from '../harness/browser.ts';
import {enrolAgent, startControlPlane} from '../harness/control-plane.ts';
import {MARKUP, PASSWORD, Person} from '../harness/dashboard.ts';
import {eventually} from '../harness/index.ts';
import {terminal} from '../harness/terminal.ts';

const VERSION = '0.1.0';

test('read locations', async t => {
  const [{url, staff}, newProfile] = await Promise.all([
    startControlPlane(t, () => ({SYNCLINE_OPEN_SIGNUP: 'true'})),
    launchChromium(t),
  ]);
  const agents = {};
  for (const name of ['eu', 'us', 'asia']) {
    const token = staff('location', name, '--jurisdiction', name, '--url-template', `https://{id}.${name}.test`);
    agents[name] = await enrolAgent(url, token.split(/\s/).at(-1));
    await agents[name].report(VERSION);
  }
  const ada = await Person.open(t, newProfile, url);
  await ada.page.goto('/signup');
  await ada.signUp('ada@acme.test', 'acme');
  const {run, json} = terminal(t, {SYNCLINE_API_URL: url});
  await run('login ada@acme.test', {stdin: PASSWORD});
  const far = async () => (await json('clusters show shop')).read_locations;

  await t.test('the CLI adds one, waits for it, and shows its lag and connections', async () => {
    const app = '--query-url https://acme.test/q --mutate-url https://acme.test/m';
    await run(`clusters create shop --location eu --upstream-url - ${app} --read-locations us --no-wait`, {
      stdin: 'postgres://app@db.test/app',
    });
    let printed;
    const adding = run('clusters add-location shop --location us --max-workers 4').then(it => (printed = it.stdout));
    await eventually(async () => {
      await agents.eu.report(VERSION, {phase: 'ready'});
      await agents.us.report(VERSION, {phase: 'ready', lag_ms: 81, connections: 1234});
      assert.ok(printed);
    });
    await adding;
    const [{url, workers}] = await far();
    assert.deepEqual([workers.max, printed.includes(`'${url}' in us`)], [4, true]);
    assert.equal((await run('clusters url shop --location us')).stdout.trim(), url);
    assert.match((await run('clusters show shop')).stdout, /^us +ready +0 +1234 +81 +https/m);
  });

  await t.test('the dashboard shows, adds, changes and removes them', async () => {
    await ada.page.goto('/console/orgs/acme/clusters/shop/locations');
    const card = name => ada.page.getByRole('region', {name, exact: true});
    await card('us').getByText('81 ms').waitFor();
    await card('us').getByText('1,234').waitFor();
    assert.equal(await ada.submit('Add location', {'Query endpoint': MARKUP}), 422);
    await ada.submit('Add location', {'Query endpoint': 'https://asia.acme.test/q'});
    await agents.asia.report(VERSION, {phase: 'degraded', reason: MARKUP});
    await card('asia').getByText(MARKUP).waitFor();
    await ada.audit('read-locations');
    await ada.follow('Edit', card('asia'));
    await ada.submit('Save', {'Most workers': '2'});
    await ada.confirm('Remove', card('us'));
    await ada.sees('Replicas are being erased in us');
    assert.partialDeepStrictEqual(await far(), [
      {location: 'asia', query_url: 'https://asia.acme.test/q', workers: {max: 2}},
    ]);
  });

  await t.test('the CLI removes one, and only one that exists', async () => {
    assert.match((await run('clusters remove-location shop --location us', {code: 4})).stderr, /no read location/);
    await run('clusters remove-location shop --location asia --no-wait');
    assert.deepEqual(await far(), []);
  });
});
