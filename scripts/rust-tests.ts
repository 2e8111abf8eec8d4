// Runs the workspace's test programs, two at a time, since they mostly wait for Postgres and Cargo runs them in turn.
//
//   rust-tests.ts POSTGRES_BIN NEWER_POSTGRES_BIN CRATE...
//
// Every crate runs on the first Postgres, and the named crates on the newer one too.
import {execFileSync, spawn} from 'node:child_process';
import {once} from 'node:events';
import {basename, dirname} from 'node:path';

type Package = {name: string; manifest_path: string};
type Artifact = {manifest_path: string; executable?: string | null; profile?: {test: boolean}};
type Run = {executable: string; folder: string; postgres: string};

const AT_ONCE = 2;

function cargo(...args: string[]): string {
  return execFileSync('cargo', args, {encoding: 'utf8', maxBuffer: 1 << 28, stdio: ['ignore', 'pipe', 'inherit']});
}

/** Runs one program, and prints its output in one piece when it has ended. */
async function passes({executable, folder, postgres}: Run): Promise<boolean> {
  const env = {...process.env, CARGO_MANIFEST_DIR: folder, SYNCLINE_PG_BIN: postgres};
  const child = spawn(executable, {cwd: folder, env, stdio: ['ignore', 'pipe', 'pipe']});
  let output = '';
  for (const stream of [child.stdout, child.stderr]) stream.setEncoding('utf8').on('data', text => (output += text));
  const [status] = await once(child, 'close');
  console.log(`Ran ${basename(executable)} of ${basename(folder)} with ${postgres}\n${output}`);
  return status === 0;
}

const [postgres, newerPostgres, ...crates] = process.argv.slice(2);
if (!postgres || !newerPostgres) throw new Error('Give the folders of the programs of two versions of Postgres.');

const packages: Package[] = JSON.parse(cargo('metadata', '--no-deps', '--format-version=1')).packages;
const artifacts: Artifact[] = cargo('test', '--locked', '--workspace', '--no-run', '--message-format=json')
  .trim()
  .split('\n')
  .map(line => JSON.parse(line));
const runs: Run[] = artifacts.flatMap(({manifest_path, executable, profile}) =>
  executable && profile?.test ? [{executable, folder: dirname(manifest_path), postgres}] : [],
);
const newerRuns = crates.flatMap(name => {
  const manifest = packages.find(candidate => candidate.name === name)?.manifest_path;
  if (!manifest) throw new Error(`The workspace has no crate named ${name}.`);
  return runs.filter(({folder}) => folder === dirname(manifest)).map(run => ({...run, postgres: newerPostgres}));
});

const queue = [...newerRuns, ...runs].values();
const failed: string[] = [];
async function work(): Promise<void> {
  for (const run of queue) if (!(await passes(run))) failed.push(`${basename(run.executable)} with ${run.postgres}`);
}
await Promise.all(Array.from({length: AT_ONCE}, work));
for (const name of failed) console.error(`Failed: ${name}`);
process.exitCode = failed.length === 0 ? 0 : 1;
