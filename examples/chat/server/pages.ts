import {basename} from 'node:path';
import {build} from 'esbuild';
import {Hono} from 'hono';
import {getMimeType} from 'hono/utils/mime';

/** Bundles web/ in memory and serves it. */
export async function pages(cacheURL: string): Promise<Hono> {
  const {outputFiles} = await build({
    absWorkingDir: import.meta.dirname,
    entryPoints: ['../web/index.html', '../web/main.tsx', '../web/style.css'],
    loader: {'.html': 'copy'},
    define: {CACHE_URL: JSON.stringify(cacheURL)},
    bundle: true,
    minify: true,
    format: 'esm',
    jsx: 'automatic',
    outdir: 'dist',
    write: false,
  });
  const app = new Hono();
  for (const {path, text} of outputFiles) {
    const route = `/${basename(path).replace('index.html', '')}`;
    app.get(route, c => c.body(text, 200, {'Content-Type': getMimeType(path)!, 'Cache-Control': 'no-cache'}));
  }
  return app;
}
