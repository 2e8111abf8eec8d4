// Runs the app alone, against a database and a sync server that you started.
import {serveApp} from './app.ts';
import {openDatabase} from './database.ts';

const {DATABASE_URL, CACHE_URL, PORT = '3000'} = process.env;
if (!DATABASE_URL || !CACHE_URL) {
  console.error("Set DATABASE_URL to the app's Postgres and CACHE_URL to its cluster's URL.");
  process.exit(1);
}
await serveApp({port: Number(PORT), database: await openDatabase(DATABASE_URL), cacheURL: CACHE_URL});
console.log(`listening on http://127.0.0.1:${PORT}`);
