import assert from 'node:assert/strict';
import {readFileSync} from 'node:fs';

/** The bytes of a build, changed so that its nodes and the original's cannot follow each other. Only Linux runs it. */
export function withAnotherLinkProtocol(path: string): Buffer {
  const program = readFileSync(path);
  const at = program.indexOf('syncline-link-4');
  assert.ok(at > 0, "The program does not name the link's protocol.");
  program.write('syncline-link-0', at);
  return program;
}
