// E2E_FAULTS and E2E_SEED choose a longer or another run.
import assert from 'node:assert/strict';
import {describe, test} from 'node:test';
import {setTimeout as sleep} from 'node:timers/promises';
import {depositSQL} from '../fixture/definitions.ts';
import {SHAPES} from '../fixture/shapes.ts';
import {FIXED_ROWS, SEED, randomTransaction, seededRandom} from '../fixture/writes.ts';
import {startCluster, startGateways, startPairedCluster} from '../harness/cluster.ts';
import {Faults, allSettle, during, reviewPokes, tally} from '../harness/faults.ts';
import {ids, myTasks, succeeds} from '../harness/index.ts';
import {OPEN_LEDGER, auditLedger, randomDeposit} from '../harness/ledger.ts';
import {partition} from '../harness/pair.ts';

const OTHERS = [
  ...['kill', 'kill', 'kill', 'freeze', 'freeze', 'wipe', 'wipe', 'drain', 'isolate'].map(fault => `${fault} worker`),
  ...['kill', 'freeze'].map(fault => `${fault} gateway`),
];
const ALONE = ['kill', 'kill', 'freeze', 'wipe'].map(fault => `${fault} coordinator`);
const PAIRED = [
  ...['kill', 'kill', 'wipe', 'drain', 'drain', 'freeze', 'partition', 'partition'].map(fault => `${fault} active`),
  ...['kill', 'wipe', 'freeze', 'partition'].map(fault => `${fault} standby`),
  ...['kill', 'freeze', 'wipe', 'isolate'].map(fault => `${fault} worker`),
];
const FAR = [
  ...['partition', 'partition', 'cut'].map(fault => `${fault} wan`),
  ...['kill', 'wipe', 'freeze'].map(fault => `${fault} relay`),
];
/** Longer than a client waits for a pong, a worker for its coordinator, and the gateway for a worker. */
const LONG_FREEZE_MS = 12_000;
/** Long enough for a standby to take over, so that for a moment there are two active coordinators. */
const TAKEOVER_MS = 5_000;

describe(`clients of three workers, one of them far, lose nothing and never go back, seed ${SEED}`, () => {
  test('while nodes fail', t => breakNodes(t, startCluster, [...OTHERS, ...ALONE, ...FAR]));
  test('while a standby takes over', t =>
    breakNodes(t, startPairedCluster, [...PAIRED, 'partition wan', 'kill relay']));
});

async function breakNodes(t, start, deck) {
  const [plan, writes, actions] = [1, 2, 3].map(stream => seededRandom(SEED * 4 + stream));
  const sql = FIXED_ROWS + OPEN_LEDGER + randomTransaction(writes, 500);
  const {db, coordinator, workers: near, addLocation, connect} = await start(t, {sql, workers: 2});
  const [[gateway], {wan, relay, worker: far}] = await Promise.all([startGateways(t, near), addLocation()]);
  const workers = [...near, far];

  const shapes = Object.entries(SHAPES).filter(([name]) => !name.startsWith('not exists'));
  const watchAny = client => client.watch(actions.pick(shapes)[1], {ttl: 'none'});
  const users = [];
  for (const userID of ['ada', 'bob', 'cy', 'ada']) {
    const client = await connect(users.length % 2 ? far : gateway, {userID});
    users.push({client, ledger: await auditLedger(client), views: [watchAny(client), client.watch(myTasks)]});
  }

  const sent = [];
  let transactions = 0;
  async function write() {
    await db.sql(randomTransaction(writes) + depositSQL(randomDeposit(writes)));
    transactions++;
  }
  function act() {
    const {client, views} = actions.pick(users);
    const id = `m${sent.length}`;
    sent.push({id, mutation: client.mutate('deposit', {id, ...randomDeposit(actions)})});
    if (actions.below(8) === 0) views.splice(0, 1, watchAny(client))[0].close();
    // It may return to a worker or a location that has been away, and is behind.
    if (actions.below(8) === 0) {
      client.moveTo(actions.below(3) === 0 ? far : gateway);
      client.proxy.cut();
    }
  }

  const inflict = {
    async kill(node, ms) {
      await node.stop('SIGKILL');
      await sleep(ms);
      await node.start();
    },
    async wipe(node) {
      await node.stop('SIGKILL');
      node.wipe();
      await node.start();
    },
    drain: node => node.restart(),
    async freeze(node, ms) {
      node.process.signal('SIGSTOP');
      await sleep(ms);
      node.process.signal('SIGCONT');
    },
    isolate: ({link}, ms) => inflict.cut(link, ms),
    async cut(link, ms) {
      const {target} = link;
      link.redirect(() => undefined);
      await sleep(ms);
      link.redirect(target);
    },
    async partition(node, ms) {
      const join = node === wan ? wan.silence() : partition(node, plan.pick(['nodes', 'Postgres', 'everything']));
      await sleep(ms);
      join();
    },
  };

  const faults = new Faults(plan, deck);
  const done = {rounds: 0, 'long freezes': 0};
  for (const round of faults.rounds(4)) {
    // Faults of one node follow each other, and those of different nodes overlap.
    const queues = new Map();
    const named = {coordinator, gateway, wan, relay, ...(await coordinator.settled?.())};
    for (const kind of round) {
      const [fault, role] = kind.split(' ');
      const node = named[role] ?? plan.pick(workers);
      const isLong = (fault === 'freeze' || role === 'wan') && plan.below(6) === 0;
      const isOutlasted = role === 'active' && ['freeze', 'partition'].includes(fault) && plan.below(3) > 0;
      const [before, lasts] = [plan.below(700), isLong ? LONG_FREEZE_MS : plan.below(1500) + isOutlasted * TAKEOVER_MS];
      done['long freezes'] += isLong;
      queues.set(node, [...(queues.get(node) ?? []), {fault, before, lasts}]);
    }
    async function suffer([node, queue]) {
      for (const {fault, before, lasts} of queue) {
        await sleep(before);
        await inflict[fault](node, lasts);
      }
      await sleep(300);
    }
    try {
      await during(() => allSettle([...queues].map(suffer)), [write, 80], [act, 120]);
      await succeeds(...sent.map(({mutation}) => mutation));
      assert.deepEqual((await db.runs()).sort(), ids(sent).sort());
      for (const {client, ledger, views} of users) {
        await ledger.passes();
        await client.agrees(...views);
        for (const view of views) view.history.length = 0;
      }
    } catch (error) {
      t.diagnostic(`Round ${done.rounds + 1} failed: ${round.join(', ')}`);
      throw error;
    }
    done.rounds++;
  }
  assert.deepEqual(await db.column('select entries from books'), [transactions + sent.length]);
  t.diagnostic(faults.summary);
  t.diagnostic(tally({...done, transactions, mutations: sent.length}));
  for (const {client, ledger} of users)
    t.diagnostic(`A client: ${reviewPokes(client)}, ${ledger.states} states of the ledger`);
  const takeovers = coordinator.nodes?.flatMap(({log}) => log.match(/(?<=taking over.*claim\S*=\S*?)[A-Z]\w+/g) ?? []);
  if (takeovers)
    t.diagnostic(
      `Takeovers: ${tally(Object.fromEntries(takeovers.map(it => [it, takeovers.filter(other => other === it).length])))}`,
    );
}
