// The example app, started by the launcher that `make dev` runs.
import assert from 'node:assert/strict';
import {execSync} from 'node:child_process';
import {test} from 'node:test';
import {launchChromium} from '../harness/browser.ts';
import {Person} from '../harness/dashboard.ts';
import {Database} from '../harness/postgres.ts';
import {Process, REPOSITORY, processTable} from '../harness/process.ts';
import {freePort, temporaryFolder} from '../harness/scope.ts';
import {eventually} from '../harness/wait.ts';

const message = (page, text) => page.getByRole('log').getByRole('article').filter({hasText: text});
const countIs = (locator, count) => eventually(async () => assert.equal(await locator.count(), count));

/** The page changes channel a moment after the click. Text typed before that would be lost with the old one. */
async function open(page, channel) {
  await page.getByRole('link', {name: channel}).click();
  await page.getByRole('heading', {level: 1, name: channel}).waitFor();
}

async function send(page, text, box = 'Message #') {
  await page.getByRole('textbox', {name: box}).fill(text);
  await page.keyboard.press('Enter');
}

async function act(page, text, action) {
  await message(page, text).hover();
  await message(page, text).getByRole('button', {name: action}).click();
}

test('the chat', async t => {
  const env = {
    SYNCLINE_BIN: process.env.SYNCLINE_BIN,
    SYNCLINE_DEV_DIR: temporaryFolder(t),
    SYNCLINE_PORT: await freePort(),
    CHAT_PORT: await freePort(),
    CHAT_POSTGRES_PORT: await freePort(),
  };
  const launch = () => new Process(t, process.execPath, [`${REPOSITORY}examples/chat/dev/main.ts`], env);
  const ready = run => run.printed(/Cluster +(?<cluster>\S+)[^]*(?<psql>psql (?<database>\S+) .*)[^]*Ctrl-C/, 120_000);
  const first = launch();
  const {cluster, psql, database} = (await ready(first)).groups;
  const db = new Database(t, database);
  const newProfile = await launchChromium(t);
  const errors = [];
  async function openWindow(account) {
    const page = await (await newProfile()).newPage();
    page.on('pageerror', error => errors.push(error));
    await page.goto(new RegExp(`http\\S+as=${account}`).exec(first.output)[0]);
    return page;
  }
  const windows = [await openWindow('fox'), await openWindow('owl')];
  const [fox, owl] = windows;

  await t.test('is in the dashboard, behind the sign-in that was printed', async t => {
    const [, address, Email, Password] = /Dashboard +(\S+)\s+Sign in +(\S+), password (\S+)/.exec(first.output);
    const demo = await Person.open(t, newProfile, address);
    await demo.page.goto(address);
    await demo.submit('Sign in', {Email, Password});
    await demo.row('chat').waitFor();
  });

  await t.test("answers the manual's read over HTTP, with the columns of its schema", async () => {
    const args = JSON.stringify({channelID: 'general', limit: 2});
    const headers = {Authorization: 'Bearer demo:fox'};
    const rows = await (await fetch(`${cluster}/q/messages?${new URLSearchParams({args})}`, {headers})).json();
    assert.equal(rows.length, 2, JSON.stringify(rows));
    assert.deepEqual(Object.keys(rows[0].sender[0]).sort(), ['avatar', 'hue', 'id', 'name']);
  });

  await t.test('shows the newest 50 of 50,000 messages, and 50 more on scrolling back', async () => {
    assert.deepEqual(
      await db.column(`select count(*)::int from messages where channel_id = 'general' and parent_id is null`),
      [50_000],
    );
    for (const page of windows) await countIs(message(page), 50);
    await owl
      .getByRole('log')
      .getByText('Loading…')
      .evaluate(edge => edge.scrollIntoView());
    await countIs(message(owl), 100);
  });

  await t.test('typing, and a message sent in one window, appear in the other', async () => {
    await fox.getByRole('textbox').fill('<b>Hel');
    await owl.getByText('Demo Fox is typing').waitFor();
    await send(fox, '<b>Hello</b> & welcome');
    for (const page of windows) await message(page, '<b>Hello</b> & welcome').waitFor();
    await countIs(message(fox), 50);
  });

  await t.test('the psql line that was printed appears in both', async () => {
    execSync(psql);
    for (const page of windows) await message(page, 'Hello from psql').waitFor();
  });

  await t.test('a message shows its reactions, its newest three replies and how many there are', async () => {
    await act(owl, 'Hello from psql', 'React with 🎉');
    await message(fox, 'Hello from psql').getByRole('button', {name: '🎉 1'}).waitFor();
    await act(owl, 'Hello from psql', 'Reply');
    for (const n of [1, 2, 3, 4]) await send(owl, `Answer ${n}`, 'Reply in thread');
    const replies = message(fox, 'Hello from psql').getByText(/^Answer/);
    await eventually(async () =>
      assert.deepEqual(await replies.allTextContents(), ['Answer 2', 'Answer 3', 'Answer 4']),
    );
    await message(fox, 'Hello from psql').getByRole('button', {name: '4 replies'}).waitFor();
    await owl.getByRole('button', {name: 'Close'}).click();
  });

  await t.test('a deleted message leaves both windows and stays in Postgres', async () => {
    await act(fox, '& welcome', 'Delete');
    for (const page of windows) await countIs(message(page, '& welcome'), 0);
    await countIs(message(fox), 50);
    assert.deepEqual(await db.column('select body from messages where deleted_at is not null'), [
      '<b>Hello</b> & welcome',
    ]);
  });

  await t.test('the unread count follows new messages, and clears on reading', async () => {
    const badge = fox.getByRole('link', {name: 'design'}).locator('.badge');
    await badge.getByText('3').waitFor();
    await open(owl, 'design');
    await send(owl, 'One more');
    await badge.getByText('4').waitFor();
    await db.sql(`insert into messages (channel_id, sender_id, body, created_at)
      select 'design', 'bot', 'Backlog', now() - interval '50 minutes' from generate_series(1, 250)`);
    await badge.getByText('254').waitFor();
    await open(fox, 'design');
    await message(fox, 'One more').waitFor();
    await open(fox, 'general');
    await countIs(badge, 0);
  });

  await t.test('a post that the server refuses is rolled back', async () => {
    await open(fox, 'announcements');
    await send(fox, 'Me too');
    await fox.getByRole('alert').getByText('#announcements is read-only').waitFor();
    await countIs(message(fox, 'Me too'), 0);
    assert.equal(await fox.getByRole('textbox').inputValue(), 'Me too');
    assert.deepEqual(await db.sql(`select from messages where body = 'Me too'`), []);
  });

  await t.test('after a failed write it reconnects by itself, and the message arrives once', async () => {
    await open(owl, 'general');
    await db.sql(`create function fail() returns trigger language plpgsql as 'begin raise exception ''down''; end';
      create trigger fail before insert or update on zero_0.clients execute function fail()`);
    await send(owl, 'Despite the outage');
    await owl.getByText('Offline').waitFor();
    await db.sql('drop function fail cascade');
    await eventually(async () =>
      assert.equal((await db.sql(`select from messages where body ^@ 'Despite'`)).length, 1),
    );
    assert.deepEqual([await owl.getByRole('textbox').inputValue(), await owl.getByRole('alert').count()], ['', 0]);
  });

  await t.test('on a phone nothing in its header overlaps', async () => {
    const phone = await openWindow('fox');
    await phone.setViewportSize({width: 360, height: 700});
    const [header, footer] = await Promise.all(
      ['header', 'footer'].map(part => phone.locator(`.sidebar ${part}`).boundingBox()),
    );
    assert.ok(header.y + header.height <= footer.y);
    await phone.close();
  });

  await t.test('joining a channel brings its messages', async () => {
    await open(fox, 'random');
    await fox.getByRole('button', {name: 'Join #random'}).click();
    await message(fox, 'You are in').waitFor();
    await open(fox, 'general');
  });

  await t.test('a migration makes nobody reload or lose a message, and a user removed in it gets no more', async () => {
    for (const page of windows) {
      await open(page, 'random');
      await message(page, 'You are in').waitFor();
      // A reload would lose this, and it notes each message that was ever shown or taken away.
      await page.evaluate(() => {
        const shown = () => [...document.querySelectorAll('[role=log] article')].map(({textContent}) => textContent);
        globalThis.states = [];
        new MutationObserver(() => globalThis.states.push(shown().join())).observe(document.body, {
          childList: true,
          subtree: true,
        });
      });
    }
    await send(owl, 'Before the migration');
    await message(fox, 'Before the migration').waitFor();
    await db.sql(`alter table memberships drop constraint memberships_pkey, add id serial primary key,
      add unique (channel_id, user_id); alter table messages add edited_at timestamptz`);
    await db.sql(`delete from memberships where (channel_id, user_id) = ('random', 'fox')`);
    const secrets = ['Secret 1', 'Secret 2', 'Secret 3'];
    for (const secret of secrets) await send(owl, secret);
    await fox.getByRole('button', {name: 'Join #random'}).waitFor();
    await eventually(async () =>
      assert.deepEqual(await db.column(`select body from messages where body like 'Secret%' order by 1`), secrets),
    );
    await db.sql(`insert into messages (channel_id, sender_id, body) values ('random', 'bot', 'After them all')`);
    await message(owl, 'After them all').waitFor();

    const [foxSaw, owlSaw] = await Promise.all(windows.map(page => page.evaluate(() => globalThis.states)));
    assert.doesNotMatch(foxSaw.join(), /Secret|After them all/);
    for (const text of ['Before the migration', ...secrets]) {
      assert.match(owlSaw.map(state => (state.includes(text) ? 'x' : '-')).join(''), /^-*x+$/, text);
    }
    await open(fox, 'general');
  });

  await t.test('a second launch at the same time says which port is taken', async () => {
    const second = launch();
    assert.equal((await second.ended()).code, 1);
    assert.match(second.output, /make dev CHAT_PORT=/);
  });

  await t.test('Ctrl-C leaves nothing running', async () => {
    const started = new Set(first.descendants().map(({pid}) => pid));
    assert.ok(started.size >= 5, 'two Postgres servers, the service and a cluster');
    first.signalGroup('SIGINT');
    assert.equal((await first.ended()).code, 0, first.output);
    assert.doesNotMatch(first.output.split('Stopping.')[1], /Postgres/, 'the database went before its clients');
    await eventually(() =>
      assert.deepEqual(
        processTable().filter(({pid}) => started.has(pid)),
        [],
      ),
    );
  });

  await t.test('a message that waits for a minute is not said to have failed', async () => {
    await send(fox, 'Sent offline');
    await fox.getByText('Offline', {exact: true}).waitFor({timeout: 120_000});
    assert.deepEqual([await fox.getByRole('textbox').inputValue(), await fox.getByRole('alert').count()], ['', 0]);
  });

  await t.test('the next launch finds its data, and an open window carries on', async () => {
    assert.equal((await ready(launch())).groups.cluster, cluster);
    const fresh = await openWindow('fox');
    await message(fresh, 'Hello from psql').waitFor();
    await send(fresh, 'Back again');
    await message(fox, 'Back again').waitFor();
    await countIs(message(fresh, 'Sent offline'), 1);
    assert.deepEqual(errors, []);
  });
});
