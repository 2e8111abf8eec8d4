// Runs the tests of the named crates from the workspace's build. `cargo test --package` would pick
// other features for their dependencies and compile them all again.
import {execFileSync, spawnSync} from 'node:child_process';
import {dirname} from 'node:path';

type Package = {name: string; manifest_path: string};
type Artifact = {manifest_path?: string; executable?: string | null; profile?: {test: boolean}};

function cargo(...args: string[]): string {
  return execFileSync('cargo', args, {encoding: 'utf8', maxBuffer: 1 << 28, stdio: ['ignore', 'pipe', 'inherit']});
}

const packages: Package[] = JSON.parse(cargo('metadata', '--no-deps', '--format-version=1')).packages;
const artifacts: Artifact[] = cargo('test', '--locked', '--workspace', '--no-run', '--message-format=json')
  .trim()
  .split('\n')
  .map(line => JSON.parse(line));

for (const name of process.argv.slice(2)) {
  const manifest = packages.find(candidate => candidate.name === name)?.manifest_path;
  if (!manifest) throw new Error(`The workspace has no crate named ${name}.`);
  const cwd = dirname(manifest);
  for (const {manifest_path, executable, profile} of artifacts) {
    if (manifest_path !== manifest || !executable || !profile?.test) continue;
    console.log(`Running ${executable}`);
    const {status} = spawnSync(executable, {cwd, stdio: 'inherit', env: {...process.env, CARGO_MANIFEST_DIR: cwd}});
    if (status !== 0) process.exit(1);
  }
}
