// Measures an idle coordinator and worker, on Linux. It asserts no figure, and `make test` does not run it.
import {readFileSync, readdirSync} from 'node:fs';
import {test} from 'node:test';
import {setTimeout as sleep} from 'node:timers/promises';
import {startCluster} from '../harness/cluster.ts';
import {query} from '../harness/index.ts';

const SECONDS = 60;
const sql = `insert into tasks (id, rank, title) select 't' || n, n, md5(n::text) from generate_series(1, 10000) n`;

/** Of all its threads that are alive. `stat` also counts those that ended, but only in hundredths of a second. */
function cpuSeconds(pid: number): {living: number; all: number} {
  const threads = readdirSync(`/proc/${pid}/task`);
  const nanos = threads.map(id => Number(readFileSync(`/proc/${pid}/task/${id}/schedstat`, 'utf8').split(' ')[0]));
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1]!.split(' ');
  return {living: nanos.reduce((a, b) => a + b) / 1e9, all: (Number(fields[11]) + Number(fields[12])) / 100};
}

function residentMegabytes(pid: number): number {
  return (Number(/^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) * 1024) / 1e6;
}

test('an idle cluster of 10,000 rows', async t => {
  const {coordinator, workers, connect} = await startCluster(t, {sql, workers: 1});
  const client = await connect(workers[0]);
  await client.load(query(zql => zql.tasks.orderBy('rank', 'desc').limit(50)));
  await client.zero.close();
  // The first verification ends in this time.
  await sleep(30_000);

  const nodes = [coordinator, workers[0]].map(({role, process: {pid}}) => ({role, pid, before: cpuSeconds(pid)}));
  await sleep(SECONDS * 1000);
  for (const {role, pid, before} of nodes) {
    const after = cpuSeconds(pid);
    const percent = (100 * Math.max(after.living - before.living, after.all - before.all)) / SECONDS;
    t.diagnostic(`${role}: ${residentMegabytes(pid).toFixed(1)} MB resident, ${percent.toFixed(3)}% of a core`);
  }
});
